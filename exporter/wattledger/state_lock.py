"""Keeps a second process out of a state directory."""

import fcntl
import os
from pathlib import Path

from wattledger.errors import UserError

COLLECTOR = "collector.lock"


def lock(path: Path) -> int:
    """Returns a descriptor that keeps every other process out until it is closed."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UserError(f"cannot keep state in {path.parent}: {error.strerror}. Set --state-dir.") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise UserError(
            f"another wattledger is already using this state ({path} is locked). "
            "Stop it, or give this one its own --state-dir."
        ) from None
    return descriptor
