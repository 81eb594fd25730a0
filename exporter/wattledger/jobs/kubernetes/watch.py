"""Watches the metadata of this node's pods. Specs, which can hold secrets, are never fetched.

It uses the standard library's client: `requests` would add 5 MB to every node.
"""

import os
import random
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import msgspec

from wattledger.backoff import Backoff
from wattledger.config.jobs import KubernetesConfig
from wattledger.jobs.kubernetes.owners import PodMetadata
from wattledger.jobs.scheduler import jitter

CONNECT_SECONDS = 10
WATCH_SECONDS = 300
_ACCEPT = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"


class _Object(msgspec.Struct):
    """A pod, a bookmark, or the Status that an ERROR event carries."""

    metadata: PodMetadata = PodMetadata()
    code: int = 0
    message: str = ""


class _List(msgspec.Struct):
    metadata: PodMetadata
    items: list[_Object] | None = None


class _Event(msgspec.Struct):
    type: str
    object: _Object


def api_url(config: KubernetesConfig) -> str:
    if config.api_url:
        return config.api_url.rstrip("/")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


class PodWatch:
    """Calls `listed` with all pods, then `changed` with each pod and whether it still exists."""

    def __init__(
        self,
        node_name: str,
        config: KubernetesConfig,
        listed: Callable[[list[PodMetadata]], None],
        changed: Callable[[PodMetadata, bool], None],
    ) -> None:
        self.fault = ""
        self._url, self._config = f"{api_url(config)}/api/v1/pods", config
        self._selector = f"spec.nodeName={node_name}"
        self._listed, self._changed = listed, changed
        self._version = ""

    def run(self, closed: threading.Event) -> None:
        backoff = Backoff(0.25, 30)
        while not closed.is_set():
            started = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._watch(closed)
            except (OSError, ValueError, HTTPException, msgspec.DecodeError) as error:
                self._version, self.fault = "", _reason(error)
            # A watch that ends at once is paced like a failure, whatever the server says.
            if time.monotonic() - started > 60:
                backoff.reset()
            closed.wait(jitter(backoff.fail()))

    def _list(self) -> None:
        # Version 0 is served from the API server's cache, which has an index by node.
        with self._get("List", resourceVersion=0) as reply:
            pods = msgspec.json.decode(reply.read(), type=_List)
        self._listed([pod.metadata for pod in pods.items or ()])
        self._version = pods.metadata.resource_version

    def _watch(self, closed: threading.Event) -> None:
        seconds = random.randrange(WATCH_SECONDS, 2 * WATCH_SECONDS)
        query = {"resourceVersion": self._version, "timeoutSeconds": seconds, "allowWatchBookmarks": "true"}
        with self._get("", watch=1, **query) as reply:
            self.fault = ""
            for line in filter(bytes.strip, reply):
                event = msgspec.json.decode(line, type=_Event)
                if closed.is_set() or event.object.code == HTTPStatus.GONE:
                    self._version = ""
                    return
                if event.type == "ERROR":
                    raise ValueError(event.object.message[:200])
                if event.type != "BOOKMARK":
                    self._changed(event.object.metadata, event.type != "DELETED")
                self._version = event.object.metadata.resource_version

    @contextmanager
    def _get(self, form: str, **query: object) -> Iterator[HTTPResponse]:
        url, headers = urlsplit(self._url), {"Accept": _ACCEPT.format(form)}
        # Plain HTTP is for `kubectl proxy`, which has credentials of its own.
        if url.scheme == "https" or os.path.exists(self._config.token_file):
            # Read each time: the kubelet replaces it before it expires.
            token = Path(self._config.token_file).read_text("utf-8-sig", "replace").strip()
            if not re.fullmatch("[!-~]+", token):  # The client's own complaint would quote it.
                raise ValueError("the token file holds no token")
            headers["Authorization"] = f"Bearer {token}"
        with closing(self._connection(url.scheme, url.netloc.rpartition("@")[2])) as connection:
            target = f"{url.path}?{urlencode({'fieldSelector': self._selector} | query)}"
            connection.request("GET", target, headers=headers)
            connection.sock.settimeout(2 * WATCH_SECONDS + 30 if "watch" in query else 60)
            with connection.getresponse() as reply:
                if reply.status != HTTPStatus.OK:
                    raise ValueError(f"HTTP {reply.status} {reply.reason}")
                yield reply

    def _connection(self, scheme: str, address: str) -> HTTPConnection:
        if scheme == "http":
            return HTTPConnection(address, timeout=CONNECT_SECONDS)
        # Not create_default_context, which from Python 3.13 refuses the CAs that older clusters made.
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=Path(self._config.ca_file).read_text("ascii", "ignore"))
        return HTTPSConnection(address, timeout=CONNECT_SECONDS, context=trust)


def _reason(error: Exception) -> str:
    """The same words for each attempt, so that an outage is logged once."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted"
    if isinstance(error, HTTPException) or (isinstance(error, OSError) and not error.filename):
        return "no connection"
    return str(error)
