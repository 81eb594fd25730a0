"""What a server shows: its loop's last snapshot. No request reads a meter or changes a value."""

import gzip
import threading
from collections.abc import Callable, Iterable

from msgspec import Struct

from wattledger.host import Clock
from wattledger.serve.exposition import Family, render

TEXT = "text/plain; charset=utf-8"
_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
_OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"
# A longer pause between scrapes may be an outage, which must not count as time in which a job was seen.
_LONGEST_SCRAPE_SECONDS = 60.0


class Reply(Struct, frozen=True):
    status: int
    body: bytes
    content_type: str = TEXT
    headers: dict[str, str] = {}


class _Snapshot(Struct):
    families: Callable[[], Iterable[Family]]
    page: Callable[[], str]
    made: float
    replies: dict[object, Reply] = {}


class Site:
    def __init__(self, clock: Clock, stale_seconds: float) -> None:
        """The site is unhealthy once its loop has published nothing for `stale_seconds`."""
        self._clock = clock
        self._stale_seconds = stale_seconds
        self._started = clock.now().awake
        self._snapshot: _Snapshot | None = None
        self._lock = threading.Lock()
        self._last_scrape = self._started
        self._scraped_seconds = 0.0

    def publish(self, families: Callable[[], Iterable[Family]], page: Callable[[], str]) -> None:
        """Both are called only if someone asks, one at a time, so they must read nothing that changes."""
        with self._lock:
            self._snapshot = _Snapshot(families, page, self._clock.now().awake)

    def confirm(self) -> None:
        """The loop is alive, and the last snapshot still holds."""
        if self._snapshot:
            self._snapshot.made = self._clock.now().awake

    def take_scraped_seconds(self) -> float:
        """For how long a scraper has been calling since the last call. People's requests do not count."""
        with self._lock:
            seconds, self._scraped_seconds = self._scraped_seconds, 0.0
        return seconds

    def answer(
        self, path: str, accept: str = "", accept_encoding: str = "", by_scraper: bool = False
    ) -> Reply:
        now = self._clock.now().awake
        if path == "/-/healthy":
            age = now - (self._snapshot.made if self._snapshot else self._started)
            return Reply(200, b"OK\n") if age < self._stale_seconds else Reply(503, b"The loop is stuck.\n")
        if path not in ("/", "/metrics", "/-/ready"):
            return Reply(404, b"Not found. Try / or /metrics.\n")
        with self._lock:
            snapshot = self._snapshot
            if snapshot is None:
                return Reply(503, b"Starting.\n")
            if path == "/-/ready":
                return Reply(200, b"OK\n")
            if path == "/":
                return snapshot.replies.get(path) or snapshot.replies.setdefault(path, _page(snapshot))
            form = "application/openmetrics-text" in accept, "gzip" in accept_encoding
            reply = snapshot.replies.get(form) or snapshot.replies.setdefault(form, _metrics(snapshot, *form))
            if by_scraper:
                pause, self._last_scrape = now - self._last_scrape, now
                self._scraped_seconds += min(pause, _LONGEST_SCRAPE_SECONDS)
            return reply


def _metrics(snapshot: _Snapshot, openmetrics: bool, compress: bool) -> Reply:
    body = render(snapshot.families(), openmetrics)
    content_type = _OPENMETRICS if openmetrics else _PROMETHEUS
    if compress:
        return Reply(200, gzip.compress(body, 1), content_type, {"Content-Encoding": "gzip"})
    return Reply(200, body, content_type)


def _page(snapshot: _Snapshot) -> Reply:
    policy = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}
    return Reply(200, snapshot.page().encode(errors="replace"), "text/html; charset=utf-8", policy)
