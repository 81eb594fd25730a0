import socket

import pytest
import yaml

from wattledger.exposition import Family, gauge
from wattledger.host import Clock
from wattledger.serve.security import Security
from wattledger.serve.server import Server
from wattledger.serve.site import Site

ANSWER = gauge("answer", (), "A number.")


@pytest.fixture
def serve(tmp_path):
    """Starts a server in this process, with a web config if one is given."""
    servers = []

    def start(config=None, address="127.0.0.1:0"):
        path = tmp_path / "web.yml"
        path.write_text(config if isinstance(config, str) else yaml.safe_dump(config))
        site = Site(Clock(), stale_seconds=3600)
        site.publish(lambda: [Family(ANSWER, [((), 42)])], lambda: "<p>page")
        servers.append(server := Server(address, site, Security(path)))
        server.start()
        return server

    yield start
    for server in servers:
        server.socket.shutdown(socket.SHUT_RDWR)
        server.shutdown()
        server.server_close()
