import pytest

from tests.jobs.fakes import FakeNode


@pytest.fixture
def node(request, tmp_path, monkeypatch):
    """On cgroup version 2, unless the test asks for a version."""
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    node = FakeNode(tmp_path, getattr(request, "param", 2))
    yield node
    for tracking in node.trackings:
        tracking.tracker.close()
