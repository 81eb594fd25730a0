"""The collector: runs the site's loops, and serves what each of them last showed."""

import fcntl
import gc
import logging
import signal
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from wattledger.collector import intensity
from wattledger.collector.api import Api
from wattledger.collector.dataflow import loop as dataflow
from wattledger.collector.ledger import loop as ledger
from wattledger.collector.loop import Context, Loop, Step
from wattledger.collector.metrics import RELOAD_SUCCESSFUL
from wattledger.collector.runner import Runner
from wattledger.config import Config, load_config
from wattledger.config.servers import with_urls
from wattledger.errors import UserError
from wattledger.grid.providers import open_feeds
from wattledger.grid.quota import Quotas
from wattledger.health import HealthLog
from wattledger.host import Clock
from wattledger.ledger.database import Database, LedgerError, RefusedError
from wattledger.records import Health
from wattledger.serve import page
from wattledger.serve.exposition import Family, Metric, Sample
from wattledger.serve.metrics import health_family
from wattledger.serve.security import Security
from wattledger.serve.server import Server
from wattledger.serve.service import Signals, notify_systemd, start_logging
from wattledger.serve.site import Reply, Site

# Each gives the loops that the config asks for, if any.
MAKERS: tuple[Callable[[Context], Sequence[Loop]], ...] = (
    intensity.loops,
    ledger.loops,
    dataflow.loops,
)

_BEAT_SECONDS = 5
_STOP_SECONDS = 3

log = logging.getLogger("wattledger")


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
        self._shown: tuple[list[Step], list[Health], str] | None = None
        self._ledgers: dict[str | None, Database] = {}
        self._reload_fault = ""
        self._quotas = Quotas(clock.unix)
        self._context, self._loops = self._prepare()
        self._api = Api(self._context)

    def open_ledger(self) -> None:
        """Refuses a ledger that is damaged or newer. One that is out of reach may be back soon."""
        try:
            self._context.ledger.open()
        except LedgerError as error:
            if isinstance(error, RefusedError):
                raise

    def answer(self, path: str, query: str) -> Reply:
        return self._api.answer(path, query)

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
            context, self._loops = self._prepare()
        except UserError as error:
            log.error("the config was not reloaded, and the old one stays: %s", error)
            self._reload_fault = str(error)
            self.publish()
            return
        for feed in context.feeds:
            for old in self._context.feeds:
                if (old.provider.name, old.provider.basis) == (feed.provider.name, feed.provider.basis):
                    feed.inherit(old)
        self._context, self._api, self._reload_fault = context, Api(context), ""
        self.start()
        log.info("reloaded the config")

    def stop(self) -> None:
        """A loop that is waiting on the network is left behind: what it had published is stored already."""
        deadline = self._clock.now().awake + _STOP_SECONDS
        for runner in self._runners.values():
            runner.stop.set()
        for runner in self._runners.values():
            runner.join(deadline - self._clock.now().awake)

    def publish(self) -> None:
        with self._lock:
            steps = [runner.shown for runner in self._runners.values()]
            health = [health for runner in self._runners.values() for health in runner.health()]
            fault = self._reload_fault
            self._health_log.update(health)
            if self._shown == (steps, health, fault):
                self.site.confirm()
            else:
                self._shown = steps, health, fault
                self.site.publish(
                    lambda: _families(steps, health, fault), lambda: _page(steps, health, fault)
                )

    def _prepare(self) -> tuple[Context, list[Loop]]:
        config = self._read_config()
        feeds = open_feeds(config, self._quotas)
        if (url := config.ledger.url) not in self._ledgers:
            self._ledgers[url] = Database(url, self._state_dir)
        context = Context(config, self._state_dir, self._interval, self._clock, feeds, self._ledgers[url])
        return context, [loop for make in MAKERS for loop in make(context)]


def _families(steps: Sequence[Step], health: Sequence[Health], reload_fault: str) -> list[Family]:
    merged: dict[Metric, dict[str, float | str]] = defaultdict(dict)
    reloaded: list[Sample] = [("", int(not reload_fault))]
    families = [family for step in steps for family in step.families]
    for metric, samples in (*families, health_family(health), (RELOAD_SUCCESSFUL, reloaded)):
        merged[metric].update(samples)
    return [(metric, samples.items()) for metric, samples in merged.items()]


def _page(steps: Sequence[Step], health: Sequence[Health], reload_fault: str) -> str:
    sections = [section for step in steps for section in step.sections]
    if reload_fault:
        sections.insert(0, page.notice(f"The config was not reloaded: {reload_fault}"))
    return page.page("collector", *sections, page.sources(health))


def _claim(state_dir: Path) -> IO[str]:
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        claim = (state_dir / "collector.lock").open("a")
    except OSError as error:
        raise UserError(f"cannot keep state in {state_dir}: {error.strerror}. Set --state-dir.") from None
    try:
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        claim.close()
        raise UserError(
            f"another collector is already using {state_dir}. Stop it, or give this one its own --state-dir."
        ) from None
    return claim


def collect_garbage_seldom() -> None:
    """A booking makes a million short-lived objects. Searching them for cycles took a fifth of our CPU."""
    gc.set_threshold(100_000)


def run(
    config_file: Path | None,
    prometheus_url: Sequence[str],
    ledger_url: str | None,
    address: str,
    web_config_file: Path | None,
    state_dir: Path,
    interval: float,
) -> None:
    start_logging()
    collect_garbage_seldom()
    signals = Signals()
    collector = Collector(
        lambda: with_urls(load_config(config_file), prometheus=prometheus_url, ledger=ledger_url),
        state_dir,
        interval,
        Clock(),
    )
    with _claim(state_dir):
        collector.open_ledger()
        server = Server(address, collector.site, Security(web_config_file), collector.answer)
        collector.start()
        server.start()
        log.info("serving on %s", server.url)
        notify_systemd("READY=1")
        while (received := signals.wait(_BEAT_SECONDS)) in (None, signal.SIGHUP):
            if received:
                collector.reload()
            collector.publish()
            notify_systemd("WATCHDOG=1")
        notify_systemd("STOPPING=1")
        collector.stop()
