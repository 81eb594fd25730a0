"""A Redfish BMC on loopback, with real TLS and basic auth."""

import contextlib
import json
import ssl
import subprocess
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.programs import need
from wattledger.config.meters import RedfishConfig

CHASSIS = "/redfish/v1/Chassis"
PASSWORD = "s3cret:pässword"


class Bmc:
    """`pages` maps a path to its JSON, to raw bytes, or to a function that gives either."""

    def __init__(self, directory):
        self.certificate, self.key = directory / "bmc.crt", directory / "bmc.key"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=bmc"
        files = ["-keyout", self.key, "-out", self.certificate]
        command = [need("openssl"), *request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files]
        subprocess.run(command, check=True, capture_output=True)
        self.credentials = directory / "credentials"
        self.credentials.write_text(f"reader:{PASSWORD}\n")
        self.pages = {CHASSIS: {"Members": []}}
        self.requests = []
        self.awake = threading.Event()
        self.awake.set()
        self.keep_alive = True

    def add_chassis(self, name, watts, schema="EnvironmentMetrics", kind="RackMount", systems=1):
        """`watts` is a function."""
        path = f"{CHASSIS}/{name}"
        self.pages[CHASSIS]["Members"].append({"@odata.id": path})
        links = {"ComputerSystems": [{"@odata.id": f"/redfish/v1/Systems/{n}"} for n in range(systems)]}
        self.pages[path] = {"Id": name, "ChassisType": kind, "Links": links}
        self.add_reading(name, watts, schema)

    def add_reading(self, name, watts, schema):
        path = f"{CHASSIS}/{name}"
        self.pages[path][schema] = {"@odata.id": f"{path}/{schema}"}
        self.pages[f"{path}/{schema}"] = lambda: (
            {"PowerControl": [{"PowerConsumedWatts": watts()}, {"PowerConsumedWatts": 77}]}
            if schema == "Power"
            else {"PowerWatts": {"Reading": watts()}}
        )

    def config(self, **settings):
        files = {"credentials_file": str(self.credentials), "ca_file": str(self.certificate)}
        return RedfishConfig(**{"url": f"https://127.0.0.1:{self.port}"} | files | settings)

    def _answer(self, path, authorization):
        self.requests.append(path)
        self.awake.wait()
        if authorization != f"Basic {b64encode(f'reader:{PASSWORD}'.encode()).decode()}":
            return 401, b""
        if path not in self.pages:
            return 308 if f"{path}/" in self.pages else 404, b""
        page = self.pages[path]() if callable(self.pages[path]) else self.pages[path]
        return 200, page if isinstance(page, bytes) else json.dumps(page).encode()

    @contextlib.contextmanager
    def serving(self):
        bmc = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                status, body = bmc._answer(self.path, self.headers["Authorization"])
                self.send_response_only(status)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)
                self.close_connection = not bmc.keep_alive

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.handle_error = lambda *_: None
            self.port = server.server_address[1]
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield self
            finally:
                self.awake.set()
                server.shutdown()
