"""Tells which directories gained or lost an entry. The standard library has no inotify."""

import ctypes
import os
import struct

_CREATE_DELETE_MOVE = 0x100 | 0x200 | 0x40 | 0x80
_EVENT = struct.Struct("iIII")
OVERFLOW = -1


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self.fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, directory: str) -> int | None:
        """Watch a directory. Return the watch's number, or None if the kernel refuses."""
        watch: int = self._libc.inotify_add_watch(self.fd, os.fsencode(directory), _CREATE_DELETE_MOVE)
        return watch if watch >= 0 else None

    def remove(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self.fd, watch)

    def changed(self) -> set[int]:
        """Return the watches with events since the last call. `OVERFLOW` means that events were lost."""
        watches: set[int] = set()
        while True:
            try:
                events, offset = os.read(self.fd, 1 << 16), 0
            except OSError:
                return watches
            while offset < len(events):
                watch, _mask, _cookie, name_bytes = _EVENT.unpack_from(events, offset)
                watches.add(watch)
                offset += _EVENT.size + name_bytes

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1
