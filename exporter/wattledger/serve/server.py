"""An HTTP server whose threads and memory are bounded, whatever its clients do."""

import logging
import socket
import socketserver
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, BinaryIO

from wattledger.errors import UserError
from wattledger.serve.security import Security
from wattledger.serve.site import Reply, Site

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 16 << 10
IDLE_SECONDS = 75
_PROBES = ("/-/healthy", "/-/ready")

log = logging.getLogger("wattledger")


class _Budgeted:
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
        if context := self.server.security.tls_context():
            # A copy, because wrapping takes the descriptor away from the socket that the server may evict.
            self.request = context.wrap_socket(self.accepted.dup(), server_side=True)
        super().setup()
        self.rfile = _Budgeted(self.rfile)

    def finish(self) -> None:
        super().finish()
        if self.request is not self.accepted:
            self.request.close()

    def do_GET(self) -> None:
        self.rfile.left = MAX_REQUEST_BYTES
        self.server.touch(self.accepted)
        header = self.headers.get
        if header("Content-Length", "0") != "0" or header("Transfer-Encoding"):
            self.close_connection = True
        path = self.path.partition("?")[0]
        if path in _PROBES or self.server.security.allows(header("Authorization", "")):
            reply = self.server.site.answer(path, header("Accept", ""), header("Accept-Encoding", ""))
        else:
            reply = Reply(401, b"Unauthorized\n", headers={"WWW-Authenticate": 'Basic realm="wattledger"'})
        self.send_response_only(reply.status)
        fixed = {"Content-Type": reply.content_type, "Content-Length": str(len(reply.body))}
        for name, value in (self.server.security.headers | reply.headers | fixed).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """A client's mistakes are told to the client; they must not fill our log."""


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: str, site: Site, security: Security) -> None:
        self.site = site
        self.security = security
        self._connections: dict[socket.socket, None] = {}
        self._guard = threading.Lock()
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        host, port = split_address(address)
        if ":" in host or (not host and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(
                f"cannot listen on {address}: {error.strerror}. Set --web.listen-address."
            ) from None
        scheme = "https" if security.tls_context() else "http"
        self.url = (
            f"{scheme}://{f'[{host}]' if ':' in host else host or 'localhost'}:{self.server_address[1]}"
        )

    def start(self) -> None:
        # No polling: the thread ends with the process, and an idle exporter should not wake.
        threading.Thread(target=self.serve_forever, args=(3600,), name="http", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        if not self._slots.acquire(blocking=False):
            # Drop whoever has been quiet longest, so that slow clients cannot lock a scrape out.
            with self._guard, suppress(OSError, StopIteration):
                next(iter(self._connections)).shutdown(socket.SHUT_RDWR)
            self._slots.acquire()
        self.touch(request)
        super().process_request(request, client_address)

    def touch(self, connection: socket.socket) -> None:
        with self._guard:
            self._connections.pop(connection, None)
            self._connections[connection] = None

    def shutdown_request(self, request: Any) -> None:
        with self._guard:
            self._connections.pop(request, None)
        super().shutdown_request(request)
        self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("a request failed")


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise UserError(f"expected HOST:PORT, such as 127.0.0.1:9877 or :9877, got {address!r}")
    return host.strip("[]"), int(port)
