import socket
from contextlib import ExitStack

from wattledger.stack.ports import reserve


def test_a_reserved_port_is_for_one_server_and_is_free_again_afterwards():
    with ExitStack() as held:
        port = reserve(held)
        assert reserve(held, port) != port
        socket.create_server(("127.0.0.1", port)).close()
    with ExitStack() as held:
        assert reserve(held, port) == port


def test_a_port_on_which_another_program_listens_is_passed_over():
    with socket.create_server(("127.0.0.1", 0)) as other, ExitStack() as held:
        assert reserve(held, other.getsockname()[1]) != other.getsockname()[1]


def test_the_kernel_gives_a_reserved_port_to_no_other_server():
    with ExitStack() as held:
        reserved = {reserve(held) for _ in range(50)}
        for _ in range(3000):
            with socket.create_server(("127.0.0.1", 0)) as other:
                assert other.getsockname()[1] not in reserved
