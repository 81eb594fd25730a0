"""The collector's server, which can show people more than it shows Prometheus."""

import threading
from collections.abc import Callable, Iterable

from wattledger.host import Clock
from wattledger.serve.exposition import Family
from wattledger.serve.site import Reply, Site

Families = Callable[[], Iterable[Family]]


class DraftSite(Site):
    """The rules book a counter for good at its first scrape, so a draft is kept from scrapers."""

    def __init__(self, clock: Clock, stale_seconds: float) -> None:
        super().__init__(clock, stale_seconds)
        self.scrapes = 0
        """By scrapers, which ask for a version of the format. Browsers and curl do not."""
        self._final = Site(clock, stale_seconds)
        self._has_draft = False
        self._switch = threading.Lock()

    def publish(self, families: Families, page: Callable[[], str], final: Families | None = None) -> None:
        """`final` is for scrapers, if `families` hold a draft."""
        with self._switch:
            super().publish(families, page)
            self._final.publish(final or list, page)
            self._has_draft = final is not None

    def take_scraped_seconds(self) -> float:
        return super().take_scraped_seconds() + self._final.take_scraped_seconds()

    def answer(self, path: str, accept: str = "", accept_encoding: str = "") -> Reply:
        if path != "/metrics" or "version=" not in accept:
            return super().answer(path, accept, accept_encoding)
        with self._switch:
            self.scrapes += 1
            answer = self._final.answer if self._has_draft else super().answer
            return answer(path, accept, accept_encoding)
