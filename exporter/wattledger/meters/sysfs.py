"""Reads files in sysfs."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

_BACK_TO_BACK_SECONDS = 1e-4


class NumberFile:
    """Reads an integer from sysfs. The file is held open, which makes a read ten times cheaper."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = -1
        self._value = self._read_at = 0.0

    def read(self) -> int:
        was_open = self._descriptor >= 0
        if not was_open:
            self._descriptor = os.open(self.path, os.O_RDONLY)
        try:
            value = int(os.pread(self._descriptor, 32, 0))
        except (OSError, ValueError) as error:
            self.close()
            raise OSError(f"{self.path}: {getattr(error, 'strerror', 'not a number')}") from None
        now = time.monotonic()
        if was_open and value == self._value and now - self._read_at > _BACK_TO_BACK_SECONDS:
            self.close()  # Reopen it, since a replaced file would go on giving its last value.
            return self.read()
        self._value, self._read_at = value, now
        return value

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


def hwmons(sysfs: Path, name: str) -> Iterator[Path]:
    """Yields the folders of a hwmon driver. Older drivers keep their files one level down, in `device`."""
    for hwmon in sorted(sysfs.glob("class/hwmon/hwmon*")):
        yield from (folder for folder in (hwmon, hwmon / "device") if attribute(folder / "name") == name)


def attribute(path: Path) -> str:
    """Reads an optional sysfs attribute. It is empty if the driver does not provide it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
