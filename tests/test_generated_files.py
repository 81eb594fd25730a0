import pytest

from scripts import generate


@pytest.mark.parametrize("name", generate.NAMES)
def test_committed_copies_match_their_source(name):
    files = generate.files(name)
    assert files
    assert [path for path, text in files.items() if path.read_text() != text] == [], "run `make generate`"
