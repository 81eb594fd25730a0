"""Running real programs in tests."""

import atexit
import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from wattledger.stack import ports

ROOT = Path(__file__).parents[2]
_PORTS = contextlib.ExitStack()
atexit.register(_PORTS.close)


def missing(what):
    """Skip, but never in CI, where a skip would hide a broken set-up."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need(*names):
    """The path of the first of these programs that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or missing(names[0])


def free_port():
    """Reserved until the tests end, so that no other gets it while a server starts or is down."""
    return ports.reserve(_PORTS)


def wait_for(probe, seconds=60, every=0.05):
    """The first true value of `probe()`. A refused connection counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := probe():
                return result
        except OSError as error:
            result = error
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(every)


@contextlib.contextmanager
def running(*command, log, **popen):
    """A child with its output in the file `log`, ended on the way out."""
    with open(log, "ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, **popen)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(40)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
