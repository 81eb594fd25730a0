"""Watches the metadata of this node's pods. Specs, which can hold secrets, are never fetched."""

import os
import random
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import requests

from wattledger.config.jobs import KubernetesConfig
from wattledger.jobs.kubernetes.owners import Metadata
from wattledger.jobs.scheduler import back_off

CONNECT_SECONDS = 10
WATCH_SECONDS = 300
_ACCEPT = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
_GONE = 410


class _Object(msgspec.Struct):
    """A pod, a bookmark, or the Status that an ERROR event carries."""

    metadata: Metadata = Metadata()
    code: int = 0
    message: str = ""


class _List(msgspec.Struct):
    metadata: Metadata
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
        listed: Callable[[list[Metadata]], None],
        changed: Callable[[Metadata, bool], None],
    ) -> None:
        self.fault = ""
        self._url, self._config = f"{api_url(config)}/api/v1/pods", config
        self._selector = f"spec.nodeName={node_name}"
        self._listed, self._changed = listed, changed
        self._version = ""
        self._session = requests.Session()
        self._session.trust_env = False  # The API server is never behind the proxy to the outside.

    def run(self, closed: threading.Event) -> None:
        failures = 0
        while not closed.is_set():
            started = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._watch(closed)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                self._version, self.fault = "", _reason(error)
            # A watch that ends at once is paced like a failure, whatever the server says.
            failures = 0 if time.monotonic() - started > 60 else failures + 1
            closed.wait(back_off(failures, 0.25, 30))
        self._session.close()

    def _list(self) -> None:
        # Version 0 is served from the API server's cache, which has an index by node.
        with self._get("List", resourceVersion=0) as reply:
            pods = msgspec.json.decode(reply.content, type=_List)
        self._listed([pod.metadata for pod in pods.items or ()])
        self._version = pods.metadata.resource_version

    def _watch(self, closed: threading.Event) -> None:
        seconds = random.randrange(WATCH_SECONDS, 2 * WATCH_SECONDS)
        query = {"resourceVersion": self._version, "timeoutSeconds": seconds, "allowWatchBookmarks": "true"}
        with self._get("", watch=1, **query) as reply:
            self.fault = ""
            for line in filter(None, reply.iter_lines(chunk_size=None)):
                event = msgspec.json.decode(line, type=_Event)
                if closed.is_set() or event.object.code == _GONE:
                    self._version = ""
                    return
                if event.type == "ERROR":
                    raise ValueError(event.object.message[:200])
                if event.type != "BOOKMARK":
                    self._changed(event.object.metadata, event.type != "DELETED")
                self._version = event.object.metadata.resource_version

    def _get(self, form: str, **query: object) -> requests.Response:
        headers, secure = {"Accept": _ACCEPT.format(form)}, self._url.startswith("https:")
        # Plain HTTP is for `kubectl proxy`, which has credentials of its own.
        if secure or os.path.exists(self._config.token_file):
            # Read each time: the kubelet replaces it before it expires.
            headers["Authorization"] = f"Bearer {Path(self._config.token_file).read_text().strip()}"
        reply = self._session.get(
            self._url,
            params={"fieldSelector": self._selector} | {key: str(value) for key, value in query.items()},
            headers=headers,
            verify=self._config.ca_file if secure else True,
            stream=True,
            allow_redirects=False,
            timeout=(CONNECT_SECONDS, 2 * WATCH_SECONDS + 30 if "watch" in query else 60),
        )
        if reply.status_code != requests.codes.ok:
            reply.close()
            raise ValueError(f"HTTP {reply.status_code} {reply.reason}")
        return reply


def _reason(error: Exception) -> str:
    """The library's own messages quote headers, and change with every attempt."""
    if isinstance(error, requests.exceptions.SSLError):
        return "its certificate is not trusted"
    if isinstance(error, requests.exceptions.InvalidHeader | UnicodeError):
        return "the token file holds no token"
    return "no connection" if isinstance(error, requests.RequestException) else str(error)
