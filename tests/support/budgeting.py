"""Reading a budget's figure, and a server that records what it is sent."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def figure(scrape, name, **labels):
    """The one value of wattledger_budget_NAME with these labels, or None."""
    samples = scrape.select(f"wattledger_budget_{name}", **labels)
    assert len(samples) <= 1, samples
    return samples[0].value if samples else None


@contextlib.contextmanager
def recording_server(status=200, reply=b"", headers=(), certificate=None):
    """Gives its URL and the list of (path, headers, body) that it has been posted."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*certificate)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()
