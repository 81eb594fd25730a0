"""An HTTP server whose threads and memory are bounded, whatever its clients do."""

import logging
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, BinaryIO

from msgspec import Struct

from wattledger.errors import UserError
from wattledger.serve.connections import Connections
from wattledger.serve.passwords import CHALLENGE, Passwords
from wattledger.serve.scrapers import Scrapers
from wattledger.serve.security import Security
from wattledger.serve.site import Reply, Site

MAX_REQUEST_BYTES = 16 << 10
IDLE_SECONDS = 75
_SOCKET_BUFFER_BYTES = 128 << 10
_PROBES = ("/-/healthy", "/-/ready")

log = logging.getLogger("wattledger")


class Incoming(Struct, frozen=True):
    """A GET or HEAD request, whose password has not been checked."""

    path: str
    query: str
    headers: Message
    connection: socket.socket
    client: str
    passwords: Passwords
    site: Callable[[str], Reply]
    """Renders one of the `Site`'s paths, in the form that the request accepts."""

    def password_refusal(self) -> HTTPStatus | None:
        return self.passwords.refusal(self.headers.get("Authorization", ""), self.client)


def _site_alone(request: Incoming) -> Reply:
    return refuse(status) if (status := request.password_refusal()) else request.site(request.path)


class _LimitedReader:
    """A reader that gives up on a request's head after `MAX_REQUEST_BYTES`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.close = file.close
        self.left = MAX_REQUEST_BYTES

    def readline(self, _limit: int = -1) -> bytes:
        line = self._file.readline(self.left + 1)
        self.left -= len(line)
        if self.left < 0:
            raise ConnectionAbortedError("request too large")
        return line


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = IDLE_SECONDS
    disable_nagle_algorithm = True
    server: "Server"
    rfile: Any

    def setup(self) -> None:
        self.accepted = self.request
        self.accepted.settimeout(self.timeout)
        if context := self.server.security.policy().tls:
            # Wrapping takes over the descriptor, so wrap a copy: the server needs the original to evict it.
            self.request = context.wrap_socket(self.accepted.dup(), server_side=True)
        super().setup()
        self.rfile = _LimitedReader(self.rfile)

    def finish(self) -> None:
        super().finish()
        if self.request is not self.accepted:
            self.request.close()

    def do_GET(self) -> None:
        asked_at, client, header = time.monotonic(), self.client_address[0], self.headers.get
        self.rfile.left = MAX_REQUEST_BYTES
        if header("Content-Length", "0") != "0" or header("Transfer-Encoding"):
            self.close_connection = True
        path, _, query = self.path.partition("?")
        policy = self.server.security.policy()

        def site(path: str) -> Reply:
            return self.server.answer(path, header("Accept", ""), header("Accept-Encoding", ""))

        if not policy.admits(self.request):
            reply = refuse(HTTPStatus.FORBIDDEN)
        elif path in _PROBES:
            reply = site(path)
        else:
            request = Incoming(path, query, self.headers, self.request, client, policy.passwords, site)
            reply = self.server.front(request)
        self._send(reply, policy.headers)
        if (self.command, path, reply.status) == ("GET", "/metrics", 200):
            by_scraper = self.server.scrapers.is_scraper(self.headers)
            if by_scraper:
                self.server.site.note_scrape()
            self.server.scrapers.served(client, asked_at, by_scraper)

    def _send(self, reply: Reply, headers: dict[str, str]) -> None:
        self.send_response_only(reply.status)
        fixed = {"Content-Type": reply.content_type, "Content-Length": str(len(reply.body))}
        for name, values in (reply.headers | headers | fixed).items():
            for value in values.splitlines():
                self.send_header(name, value)
        with self.server.connections.sending(self.accepted, reply.body):
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(reply.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, so that a client's mistakes cannot fill our log. The client is told of them."""


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, address: str, site: Site, security: Security, front: Callable[[Incoming], Reply] = _site_alone
    ) -> None:
        """`front` answers all but the probes, in the request's own thread, and must check who asks."""
        self.site = site
        self.front = front
        self.security = security
        self.connections = Connections()
        self.scrapers = Scrapers()
        self._renderer = ThreadPoolExecutor(1, "render")
        host, port = split_address(address)
        if ":" in host or (not host and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(
                f"cannot listen on {address}: {error.strerror}. Set --web.listen-address."
            ) from None
        scheme = "https" if security.policy().tls else "http"
        self.url = (
            f"{scheme}://{f'[{host}]' if ':' in host else host or 'localhost'}:{self.server_address[1]}"
        )
        self.where = self.url if host else f"{self.url}, and on every other interface"

    def start(self) -> None:
        # The thread ends with the process, so it need not wake an idle exporter to poll for a shutdown.
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def answer(self, path: str, accept: str, accept_encoding: str) -> Reply:
        """Renders in one thread, since malloc keeps a heap for each thread that is as large as its peak."""
        return self._renderer.submit(self.site.answer, path, accept, accept_encoding).result()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # Left to itself, the kernel buffers megabytes for each slow reader, and a container pays for them.
        for buffer in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            self.socket.setsockopt(socket.SOL_SOCKET, buffer, _SOCKET_BUFFER_BYTES)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request, client_address[0])
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.connections.remove(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Nothing is logged when a client has gone or the process is ending.
        if not isinstance(sys.exception(), OSError) and threading.main_thread().is_alive():
            log.exception("a request failed")


def refuse(status: HTTPStatus) -> Reply:
    challenge = {"WWW-Authenticate": CHALLENGE} if status == HTTPStatus.UNAUTHORIZED else {}
    return Reply(status, f"{status.phrase}\n".encode(), headers=challenge)


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise UserError(f"expected HOST:PORT, such as 127.0.0.1:9877 or :9877, got {address!r}")
    return host.strip("[]"), int(port)
