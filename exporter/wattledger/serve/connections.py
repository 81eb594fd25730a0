"""Bounds what clients can hold on to, by dropping those that hold the most."""

import socket
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MAX_CONNECTIONS = 64
MAX_UNREAD_BYTES = 16 << 20
"""With this much in newer replies, whoever is still reading an older one is dropped."""


class Connections:
    def __init__(self) -> None:
        self._clients: dict[socket.socket, str] = {}  # the one that has been quiet longest comes first
        self._sending: dict[socket.socket, bytes] = {}
        self._guard = threading.Lock()
        self._slots = threading.Semaphore(MAX_CONNECTIONS)

    def add(self, connection: socket.socket, client: str) -> None:
        if not self._slots.acquire(blocking=False):
            with self._guard:
                # Drop the quietest connection of the client with the most, so that it cannot lock others out.
                held = Counter(self._clients.values())
                if victim := max(self._clients, key=lambda other: held[self._clients[other]], default=None):
                    _drop(victim)
            self._slots.acquire()
        with self._guard:
            self._clients[connection] = client

    def remove(self, connection: socket.socket) -> None:
        with self._guard:
            self._clients.pop(connection, None)
        self._slots.release()

    @contextmanager
    def sending(self, connection: socket.socket, body: bytes) -> Iterator[None]:
        with self._guard:
            self._clients[connection] = self._clients.pop(connection)
            self._sending[connection] = body
            self._drop_slow_readers()
        try:
            yield
        finally:
            with self._guard:
                del self._sending[connection]

    def _drop_slow_readers(self) -> None:
        sizes: dict[int, int] = {}  # by body, since the readers of one snapshot share it
        for connection, body in reversed(self._sending.items()):
            if id(body) not in sizes and sum(sizes.values()) >= MAX_UNREAD_BYTES:
                _drop(connection)
            else:
                sizes[id(body)] = len(body)


def _drop(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
