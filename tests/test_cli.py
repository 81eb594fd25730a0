import os
import subprocess

import pytest

BUFFERED = os.environ | {"PYTHONUNBUFFERED": ""}


@pytest.mark.parametrize("words", ["--help", "export out", "bench --max-iters 2 -- true"])
def test_a_full_disk_under_the_output_is_one_line_and_a_failure(tmp_path, words):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            ["wattledger", *words.split()], stdout=full, stderr=subprocess.PIPE, cwd=tmp_path, env=BUFFERED
        )
    assert result.returncode == 1
    assert result.stderr.endswith(b"Error: cannot write the output: No space left on device\n")
    assert b"Traceback" not in result.stderr


def test_a_reader_that_has_gone_is_no_error_to_report():
    result = subprocess.run(
        "wattledger bench --max-iters 2 -- true | true", shell=True, capture_output=True, env=BUFFERED
    )
    assert b"Error" not in result.stderr
