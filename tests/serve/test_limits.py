import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psutil
import pytest
import requests

from tests.support.fake_node import FakeNode
from tests.support.machine import drawing
from tests.support.programs import wait_for
from tests.support.scrape import scrape
from wattledger.errors import UserError
from wattledger.serve.connections import MAX_CONNECTIONS, MAX_UNREAD_BYTES
from wattledger.serve.server import MAX_REQUEST_BYTES

GET = b"GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n"


def send(address, data):
    connection = socket.create_connection(address, timeout=60)
    with contextlib.suppress(ConnectionError):
        connection.sendall(data)
    return connection


def read_to_end(connection):
    received = bytearray()
    with connection, contextlib.suppress(ConnectionError):
        while more := connection.recv(1 << 20):
            received += more
    return bytes(received)


def get(connection):
    connection.request("GET", "/metrics")
    return connection.getresponse().read()


@pytest.mark.parametrize(
    ("data", "reply"),
    [
        (b"GET /" + b"a" * (1 << 20), b""),
        (b"GET /metrics HTTP/1.1\r\n" + (b"X: " + b"a" * 1000 + b"\r\n") * 99, b""),
        (b"GET /metrics HTTP/1.1\r\n" + b"X: a\r\n" * 200 + b"\r\n", b"HTTP/1.1 431"),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n", b"HTTP/1.1 501"),
        (b"GET /metrics HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n", b"HTTP/1.1 200"),
        (b"GET /\xff\x00 HTTP/1.0\r\n\r\n", b"HTTP/1.1 404"),
        (b"GET /metrics\r\n\r\n", b"# HELP answ"),
    ],
    ids=["long line", "long head", "many headers", "POST", "body", "binary", "HTTP 0.9"],
)
def test_an_oversized_or_odd_request_is_cut_short(serve, caplog, data, reply):
    server = serve()
    received = read_to_end(send(server.server_address, data))
    assert received.startswith(reply) and bool(received) == bool(reply)
    assert scrape(server.url).total("answer") == 42
    assert not caplog.text


def test_the_size_limit_is_for_each_request_of_a_connection(serve):
    count = 3 * MAX_REQUEST_BYTES // len(GET)
    last = b"GET /metrics HTTP/1.0\r\n\r\n"
    assert read_to_end(send(serve().server_address, GET * count + last)).count(b"answer 42") == count + 1


def test_stalled_connections_displace_only_those_of_their_own_host(serve):
    server = serve()
    scraper = HTTPConnection(*server.server_address, source_address=("127.0.0.2", 0))
    assert b"answer 42" in get(scraper)
    stalled = [send(server.server_address, GET[:20]) for _ in range(3 * MAX_CONNECTIONS)]
    assert scrape(server.url).total("answer") == 42
    assert b"answer 42" in get(scraper)
    assert b"answer" not in read_to_end(stalled[0])


def test_slow_readers_keep_only_so_much_of_old_snapshots_alive(serve):
    server = serve()
    size = MAX_UNREAD_BYTES // 4
    readers = []
    for _ in range(8):
        server.site.publish(list, lambda: "x" * size)
        readers.append(send(server.server_address, b"GET / HTTP/1.0\r\n\r\n"))
        assert readers[-1].recv(12) == b"HTTP/1.1 200"
    assert [len(read_to_end(reader)) > size for reader in readers] == [False] * 4 + [True] * 4


def test_a_wrong_listen_address_is_named(serve):
    taken = serve().server_address[1]
    for address, message in ((f"127.0.0.1:{taken}", "already in use"), ("9877", "expected HOST:PORT")):
        with pytest.raises(UserError, match=message):
            serve(address=address)


@pytest.mark.slow
def test_a_node_keeps_sampling_in_flat_memory_under_many_requests(tmp_path, monkeypatch):
    node = FakeNode(tmp_path)
    monkeypatch.setenv("MALLOC_ARENA_MAX", "512")  # as on a machine with 64 cores
    address, readings = ("127.0.0.1", node.port), set()

    def all_jobs_are_shown():
        for job_id in range(1000):
            node.set_job(job_id, time.monotonic())
        return requests.get(f"{node.url}/metrics", timeout=60).text.count("start_time_seconds{") > 1000

    def busy(_):
        with contextlib.closing(HTTPConnection(*address, timeout=60)) as connection:
            for _ in range(20):
                with contextlib.suppress(OSError):
                    readings.add(hash(get(connection)))
                    continue
                connection.close()
        read_to_end(send(address, b"GET /" + b"a" * (1 << 20)))

    with drawing({node.package: 100}), node.started("--interval=0.1") as child:
        wait_for(all_jobs_are_shown, 120, 0.5)
        process = psutil.Process(child.pid)
        before, descriptors = process.memory_info().rss, process.num_fds()
        stalled = [send(address, GET[:20]) for _ in range(300)]
        with ThreadPoolExecutor(48) as pool:
            list(pool.map(busy, range(200)))
        assert process.num_threads() < MAX_CONNECTIONS + 10
        assert process.memory_info().rss - before < 12 << 20
        assert len(readings) > 10, "the loop went on publishing"
        for connection in stalled:
            connection.close()
        wait_for(lambda: process.num_threads() < 10 and process.num_fds() < descriptors + 5)
    assert "Traceback" not in node.log.read_text()
