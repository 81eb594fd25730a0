import os

import pytest

from tests.meters.conftest import machine

__all__ = ["machine"]


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WATTLEDGER_RUN_SOCKET", f"test-{os.urandom(8).hex()}")
    monkeypatch.setenv("WATTLEDGER_STATE_DIR", str(tmp_path / "state"))
