"""Loopback ports that stay ours from the moment they are chosen, though a child binds them later."""

import socket
from contextlib import ExitStack


def reserve(held: ExitStack, usual_port: int = 0) -> int:
    """Reserves the usual port if it is free, or else any other, until `held` is closed."""
    try:
        return _hold(held, usual_port)
    except OSError:
        return _hold(held, 0)


def _hold(held: ExitStack, wanted: int) -> int:
    with ExitStack() as attempt:
        # Bound but not listening: the kernel gives the port to nobody else, yet a server may ask for it.
        placeholder = attempt.enter_context(socket.socket())
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("127.0.0.1", wanted))
        port: int = placeholder.getsockname()[1]
        # So might a second stack. Only one can hold this name, which ends with its process.
        attempt.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0wattledger-port-{port}")
        held.push(attempt.pop_all())
    return port
