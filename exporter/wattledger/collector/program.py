"""The collector: runs the site's loops, and serves what each of them last showed."""

import gc
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from wattledger import state_lock
from wattledger.collector import departments, intensity
from wattledger.collector.dataflow import loop as dataflow
from wattledger.collector.deliveries import loop as deliveries
from wattledger.collector.front import Front
from wattledger.collector.history import loop as history
from wattledger.collector.intensity_api import IntensityApi
from wattledger.collector.ledger import loop as ledger
from wattledger.collector.loop import Context, Loop, Step
from wattledger.collector.metrics import RELOAD_SUCCESSFUL
from wattledger.collector.pages.app import Pages
from wattledger.collector.runner import Runner
from wattledger.collector.waste import loop as waste
from wattledger.collector.waste import outcomes
from wattledger.collector.when import WhenApi
from wattledger.collector.workers import ApiInWorkers, Workers
from wattledger.config import Config, load_config
from wattledger.config.servers import with_urls
from wattledger.errors import UserError
from wattledger.exposition import Family, Metric, labels
from wattledger.grid.providers import open_feeds
from wattledger.grid.quota import Quotas
from wattledger.health import HealthLog
from wattledger.host import Clock
from wattledger.ledger.database import Database, LedgerError, RefusedError
from wattledger.metrics import health_family
from wattledger.records import Health
from wattledger.serve import page
from wattledger.serve.metrics import TICK_DURATION
from wattledger.serve.security import Security
from wattledger.serve.server import Incoming, Server
from wattledger.serve.service import Signals, notify_systemd, start_logging
from wattledger.serve.site import Reply, Site

# Each of these returns the loops of one kind that the config asks for.
MAKERS: list[Callable[[Context], Sequence[Loop]]] = [
    intensity.loops,
    ledger.loops,
    dataflow.loops,
    departments.loops,
    history.loops,
    outcomes.loops,
    waste.loops,
    deliveries.loops,
]

_BEAT_SECONDS = 5
_STOP_SECONDS = 3

log = logging.getLogger("wattledger")


class _Shown(Struct, frozen=True):
    """What the collector serves until one of its loops finishes a step."""

    steps: list[Step]
    step_seconds: dict[str, float]
    health: list[Health]
    reload_fault: str

    def families(self) -> Iterator[Family]:
        # Each provider's loop publishes the same metrics, and a scrape may name a metric only once.
        merged: dict[Metric, Family] = {}
        for step in self.steps:
            for family in step.families:
                if other := merged.get(family.metric):
                    merged[family.metric] = Family(family.metric, (other.samples | family.samples).items())
                else:
                    merged[family.metric] = family
        yield from merged.values()
        yield health_family(self.health)
        yield Family(RELOAD_SUCCESSFUL, [((), int(not self.reload_fault))])
        durations = ((labels(loop=name), round(seconds, 6)) for name, seconds in self.step_seconds.items())
        yield Family(TICK_DURATION, durations)

    def page(self, as_of: float) -> str:
        sections = [section for step in self.steps for section in step.sections]
        if self.reload_fault:
            sections.insert(0, page.notice(f"The config was not reloaded: {self.reload_fault}"))
        return page.page("collector", as_of, *sections, page.sources(self.health), home="Pages")


class Collector:
    def __init__(
        self, read_config: Callable[[], Config], state_dir: Path, interval: float, clock: Clock
    ) -> None:
        self.site = Site(clock, stale_seconds=120)
        self._state_dir, self._interval, self._clock = state_dir, interval, clock
        self._read_config = read_config
        self._lock = threading.Lock()
        self._health_log = HealthLog()
        self._runners: dict[str, Runner] = {}
        self._shown: _Shown | None = None
        self._ledgers: dict[str | None, Database] = {}
        self._reload_fault = ""
        self._quotas = Quotas(clock.unix)
        self._workers = Workers()
        self._context, self._loops = self._prepare()
        self._front = _front(self._context, self._workers)

    def open_ledger(self) -> None:
        """Raises if the ledger is damaged or too new. If it is only out of reach, its loop tries again."""
        try:
            self._context.ledger.open()
        except LedgerError as error:
            if isinstance(error, RefusedError):
                raise

    def answer(self, request: Incoming) -> Reply:
        return self._front.answer(request)

    def start(self) -> None:
        for runner in self._runners.values():
            runner.stop.set()
        runners = {
            loop.name: Runner(loop, self._runners.get(loop.name), self.publish, self._clock)
            for loop in self._loops
        }
        for runner in runners.values():
            runner.start()
        self._runners = runners
        self.publish()

    def reload(self) -> None:
        try:
            context, loops = self._prepare()
            front = _front(context, self._workers)
            front.check_replaces(self._front)
        except UserError as error:
            log.error("the config was not reloaded, and the old one stays: %s", error)
            self._reload_fault = str(error)
            self.publish()
            return
        for feed in context.feeds:
            for old in self._context.feeds:
                if (old.provider.name, old.provider.basis) == (feed.provider.name, feed.provider.basis):
                    feed.inherit(old)
        self._context, self._loops, self._front, self._reload_fault = context, loops, front, ""
        self.start()
        log.info("reloaded the config")

    def stop(self) -> None:
        """Stops the loops. One that is slow to end is abandoned, since all that it published is stored."""
        self._workers.stop()
        deadline = self._clock.now().awake + _STOP_SECONDS
        for runner in self._runners.values():
            runner.stop.set()
        for runner in self._runners.values():
            runner.join(deadline - self._clock.now().awake)

    def publish(self) -> None:
        with self._lock:
            runners = self._runners.values()
            shown = _Shown(
                [runner.shown for runner in runners],
                {runner.name: runner.step_seconds for runner in runners if runner.step_seconds is not None},
                [health for runner in runners for health in runner.health()],
                self._reload_fault,
            )
            self._health_log.update(shown.health)
            if shown == self._shown:
                self.site.confirm()
            else:
                self._shown = shown
                self.site.publish(shown.families, partial(shown.page, self._clock.unix()))

    def _prepare(self) -> tuple[Context, list[Loop]]:
        config = self._read_config()
        feeds = open_feeds(config, self._quotas)
        if (url := config.ledger.url) not in self._ledgers:
            self._ledgers[url] = Database(url, self._state_dir)
        context = Context(config, self._state_dir, self._interval, self._clock, feeds, self._ledgers[url])
        return context, [loop for make in MAKERS for loop in make(context)]


def _front(context: Context, workers: Workers) -> Front:
    api = ApiInWorkers(context, workers)
    return Front(context.config.access, api, Pages(context, api), WhenApi(context), IntensityApi(context))


def collect_garbage_seldom() -> None:
    """Saves a fifth of our CPU, which went to searching a booking's short-lived objects for cycles."""
    gc.set_threshold(100_000)


def run(
    config_file: Path | None,
    prometheus_url: Sequence[str],
    ledger_url: str | None,
    grafana_url: str | None,
    address: str,
    web_config_file: Path | None,
    state_dir: Path,
    interval: float,
    log_level: str,
) -> None:
    start_logging(log_level)
    collect_garbage_seldom()
    signals = Signals()
    had_settings = False

    def read_config() -> Config:
        nonlocal had_settings
        config = load_config(config_file)
        if had_settings and config == Config():  # An editor or a template may have left it so for a moment.
            raise UserError("the file is empty or gone. To run with no settings, restart the collector")
        had_settings = config != Config()
        config = replace(config, pages=config.pages.with_grafana(grafana_url))
        return with_urls(config, prometheus=prometheus_url, ledger=ledger_url)

    collector = Collector(read_config, state_dir, interval, Clock())
    with open(state_lock.lock(state_dir / state_lock.COLLECTOR), "rb"):
        collector.open_ledger()
        server = Server(address, collector.site, Security(web_config_file), collector.answer)
        collector.start()
        server.start()
        log.info("serving on %s", server.where)
        notify_systemd("READY=1")
        while (received := signals.wait(_BEAT_SECONDS)) in (None, signal.SIGHUP):
            if received:
                collector.reload()
            collector.publish()
            notify_systemd("WATCHDOG=1")
        notify_systemd("STOPPING=1")
        collector.stop()
