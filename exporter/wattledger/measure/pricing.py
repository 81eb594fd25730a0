"""Finds the grid's intensity in the hours in which a run used its energy."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from wattledger import units
from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.grid.timeline import IntensitySpan, Timeline
from wattledger.grid.yearly import find_zone, site_factor
from wattledger.records import EmissionFactor

if TYPE_CHECKING:
    from wattledger.grid.feed import Feed

Amount = Annotated[float, Meta(ge=0, le=1e20)]
STEP_SECONDS = 300
_COLLECTOR_SECONDS = 10
_REFRESH_SECONDS = 900


class RunFactor(Struct, frozen=True):
    """What turns a run's kWh into grams."""

    grid_zone: str
    grams_per_kwh: Amount
    """The mean over the run, weighted by its energy."""
    origin: Literal["live", "fixed", "yearly", "guess"]
    pue: Amount
    source: str = ""
    """Where the intensity is from, in words, and why if that is not the configured provider."""

    def grams(self, kwh: float) -> float:
        return kwh * self.pue * self.grams_per_kwh


class _CollectorsReply(Struct):
    site: EmissionFactor
    source: str
    spans: list[IntensitySpan]


def standing_factor(factor: EmissionFactor) -> RunFactor:
    """Names the source of a figure that does not change by the hour."""
    source = "the config's fixed figure" if factor.origin == "fixed" else find_zone(factor.grid_zone).citation
    return RunFactor(factor.grid_zone, factor.grams_per_kwh, factor.origin, factor.pue, source)


def add_use(use: dict[int, float], start: float, end: float, joules: float) -> None:
    """Spreads energy evenly from one Unix time to another. `use` is joules by the start of each step."""
    end = max(end, start + 1e-3)
    for step in range(int(start // STEP_SECONDS) * STEP_SECONDS, int(end) + 1, STEP_SECONDS):
        if (seconds := min(end, step + STEP_SECONDS) - max(start, step)) > 0:
            use[step] = use.get(step, 0) + joules * seconds / (end - start)


def even_use(start: float, end: float) -> dict[int, float]:
    use: dict[int, float] = {}
    add_use(use, start, end, 1)
    return use


class Pricer:
    """Asks the collector if the config names one, or else the config's provider, or else nobody."""

    def __init__(self, config: Config, factor: EmissionFactor | None = None) -> None:
        """`factor` stands in for the config's zone, PUE and yearly figure."""
        self._config = config
        self._fetching: threading.Thread | None = None
        self._due = 0.0
        self._names_collector = config.collector.url != Config().collector.url
        self._feeds: list[Feed] | None = None
        self._timeline, self._source, self._fault = Timeline(), "", ""
        self.standing = standing_factor(factor or site_factor(config))
        self.is_live = self._names_collector or bool(config.grid.provider or config.grid.more_providers)

    def price(self, use: Mapping[int, float], fetch: bool = True) -> RunFactor:
        """Prices `use`, as `add_use` fills it. A fault gives the standing figure, and `source` names it.

        It may wait for the network, unless `fetch` is false: then it prices by what was fetched before.
        """
        if not self.is_live or not use:
            return self.standing
        if fetch:
            self._fetch(min(use), max(use))
        return self._mean(use if any(use.values()) else dict.fromkeys(use, 1.0), time.time())

    def refresh(self, use: Mapping[int, float]) -> None:
        """Fetches in the background, if it has not for a quarter of an hour. It may be called at any rate."""
        if time.monotonic() >= self._due and not (self._fetching and self._fetching.is_alive()):
            self._start_fetching(use)

    def wait(
        self, use: Mapping[int, float], seconds: float = 15, give_up: Callable[[], object] = lambda: False
    ) -> None:
        """Fetches, but waits no longer than `seconds`, or until `give_up` is true."""
        deadline = time.monotonic() + seconds
        for is_last in False, True:  # A fetch that is under way may lack the last minutes.
            while self._fetching and self._fetching.is_alive():
                if time.monotonic() > deadline or give_up():
                    self._fault = "the hourly figures did not come in time"
                    return
                self._fetching.join(0.1)
            if not is_last:
                self._start_fetching(use)

    def _start_fetching(self, use: Mapping[int, float]) -> None:
        if self.is_live and use:
            self._due = time.monotonic() + _REFRESH_SECONDS
            self._fetching = threading.Thread(target=self._fetch, args=(min(use), max(use)), daemon=True)
            self._fetching.start()

    def _fetch(self, first_step: int, last_step: int) -> None:
        ask = self._ask_collector if self._names_collector else self._ask_provider
        try:
            self._fault = ask(first_step, min(time.time(), last_step + STEP_SECONDS))
        except UserError as error:
            self._fault = str(error)

    def _mean(self, use: Mapping[int, float], now: float) -> RunFactor:
        standing, timeline = self.standing, self._timeline
        weighted = lacking = 0.0
        for step, joules in use.items():
            span = timeline.at(min(now, step + STEP_SECONDS / 2)) or timeline.at(
                min(now, step + STEP_SECONDS)
            )
            weighted += joules * (span.grams_per_kwh if span else standing.grams_per_kwh)
            lacking += 0 if span else joules
        total, why = sum(use.values()), self._fault.rstrip(".") or "no hourly figure was to be had"
        if lacking >= total * (1 - 1e-9):
            return replace(standing, source=f"{standing.source}, because {why}")
        source = f"{self._source}, at the time of use"
        if lacking:
            source += f"; for {units.percent(lacking / total)} of the energy {standing.source}, because {why}"
        return RunFactor(standing.grid_zone, round(weighted / total, 6), "live", standing.pue, source)

    def _ask_provider(self, start: float, end: float) -> str:
        # Imported late, since a run with no provider should not pay for an HTTP client.
        from wattledger.grid.providers import open_feeds
        from wattledger.grid.quota import Quotas

        if self._feeds is None:
            self._feeds = open_feeds(self._config, Quotas(time.time))
        zone = self.standing.grid_zone
        feed = next((feed for feed in self._feeds if zone in feed.listed_zones), None)
        if not feed:
            return f"no provider is set for zone {zone}"
        self._source = f"{feed.provider.name} ({feed.provider.basis})"
        self._timeline, fault = feed.history(zone, start, end, wait=lambda _: False)
        return f"{feed.provider.name} failed: {fault}" if fault else ""

    def _ask_collector(self, start: float, end: float) -> str:
        from wattledger.endpoint import Endpoint

        settings = self._config.collector
        seconds = min(settings.timeout_seconds, _COLLECTOR_SECONDS)
        settings = replace(settings, timeout_seconds=seconds)
        zone = "" if self.standing.origin == "guess" else self.standing.grid_zone
        question = {"zone": zone, "from": str(int(start)), "to": str(int(end) + 1)}
        with closing(Endpoint("collector", settings.urls[0], settings)) as collector:
            status, body = collector.ask("GET", "/api/v1/intensity", question)
        try:
            reply = msgspec.json.decode(body, type=_CollectorsReply)
        except msgspec.DecodeError:
            return f"the collector gave no intensity (HTTP {status})"
        if not zone:
            self.standing = standing_factor(replace(reply.site, pue=self._config.pue or reply.site.pue))
        elif zone == reply.site.grid_zone and self.standing.pue == 1 and not self._config.pue:
            self.standing = replace(self.standing, pue=reply.site.pue)
        # A collector that restarts has only the last day at first, so what it gave before is kept.
        self._timeline = Timeline([*self._timeline.spans, *reply.spans])
        self._source = f"{reply.source}, through the collector"
        return "" if reply.source else f"the collector has no provider for zone {self.standing.grid_zone}"
