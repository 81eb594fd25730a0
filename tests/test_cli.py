import os
import subprocess
import sys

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


def test_a_reader_that_has_gone_is_no_error_to_report(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as gone:
        command = ["wattledger", "bench", "--max-iters=2", "--", "touch", tmp_path / "ran"]
        result = subprocess.run(command, stdout=gone, stderr=subprocess.PIPE, env=BUFFERED)
    assert (tmp_path / "ran").exists()
    assert result.returncode == 1, "as click ends when its output is a broken pipe"
    assert b"Error" not in result.stderr


def test_help_run_and_monitor_do_not_load_prometheus_client():
    code = (
        "import sys, wattledger.measure.run, wattledger.cli as cli; from wattledger import Monitor;"
        "cli.main(['--help'], standalone_mode=False);"
        "print('prometheus_client' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")
