"""Runs a node's loop and serves what it publishes."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import cast

from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.health import HealthLog
from wattledger.host import Clock, Host
from wattledger.jobs import JobTracker
from wattledger.meters import open_meters
from wattledger.node import status
from wattledger.node.loop import Node
from wattledger.node.metrics import MOMENTARY, NodeFamilies
from wattledger.node.run_server import RunServer
from wattledger.node.view import View
from wattledger.records import UJ_PER_JOULE, Device
from wattledger.serve.security import Security
from wattledger.serve.server import Server
from wattledger.serve.service import Signals, notify_systemd
from wattledger.serve.site import Site

# A preempted VM gets 30 s of notice, and Kubernetes allows as much by default.
DRAIN_SECONDS = 20.0
# What is used between the last reading and the last scrape is lost with the machine.
DRAIN_TICK_SECONDS = 0.25
# systemd's watchdog allows two minutes, and a model or a sampled meter would miss too much in longer ticks.
MAX_INTERVAL_SECONDS = 60.0
# A reading can wait a second for a GPU. After this long, a request gets what is already published.
REFRESH_SECONDS = 2.0

log = logging.getLogger("wattledger")


class Exporter:
    """Ticks a node, and serves the metrics and status page of its last tick."""

    def __init__(
        self, node: Node, config: Config, address: str, security: Security, interval: float, signals: Signals
    ) -> None:
        self._node = node
        self._signals = signals
        self._families = NodeFamilies(config, node.place.node)
        self._health = HealthLog()
        self._waiting_jobs = 0
        self._tick_seconds = 0.0
        self._is_current = threading.Event()
        """It is clear while there are ticks in the node's backlog."""
        self._is_current.set()
        self._asked_at: float | None = None
        """Since when a request has been waiting for them."""
        self._site = Site(Clock(), 60 + 3 * min(interval, MAX_INTERVAL_SECONDS), MOMENTARY, self._refresh)
        server = Server(address, self._site, security)
        server.start()
        self._scrapers = server.scrapers
        log.info("node %s is serving on %s", node.place.node, server.where)

    def tick(self, last: bool = False) -> View:
        began = time.monotonic()
        return self._publish(self._node.tick(self._site.take_scraped_seconds(), last), began)

    def tick_lazily(self) -> View | None:
        """Returns None if the tick is left in the backlog."""
        began = time.monotonic()
        if not self._node.tick_lazily():
            return self._publish(self._node.commit(self._site.take_scraped_seconds()), began)
        self._tick_seconds = time.monotonic() - began
        if self._is_current.is_set():
            self._asked_at = None
            self._is_current.clear()
        self._site.confirm()
        return None

    def wait(self, due: float) -> signal.Signals | None:
        """Commits the backlog if a request asks for it, until `due` or a signal to stop."""
        while True:
            received = self._signals.wait(due - time.monotonic())
            if self._asked_at is not None and not self._is_current.is_set():
                began = time.monotonic() - self._tick_seconds
                self._publish(self._node.commit(self._site.take_scraped_seconds()), began)
            if received == signal.SIGHUP:
                log.info("the node reads its config only at start")
            elif received or time.monotonic() >= due:
                return received

    def _refresh(self) -> None:
        """Runs in the server's thread. A loop that is stuck holds up only the first requests."""
        if not self._is_current.is_set():
            asked_at = self._asked_at = self._asked_at or time.monotonic()
            if (left := asked_at + REFRESH_SECONDS - time.monotonic()) > 0:
                self._signals.wake()
                self._is_current.wait(left)

    def _publish(self, view: View, began: float) -> View:
        seconds = time.monotonic() - began
        log.debug("the tick took %.3f s, with %d jobs", seconds, len(view.snapshot.jobs))
        self._health.update(view.health)
        self._waiting_jobs = view.snapshot.waiting_jobs
        page = partial(status.render, view, time.time())
        self._site.publish(partial(self._families, view, seconds), page)
        self._is_current.set()
        return view

    def drain(self) -> None:
        """Keeps counting until each scraper has seen every job, since this machine may never come back."""
        since = began = time.monotonic()
        if self._scrapers.wait(since, 0):
            return
        log.info("waiting for one more scrape, for up to %d s", DRAIN_SECONDS)
        while not self._scrapers.wait(math.inf if self._waiting_jobs else since, DRAIN_TICK_SECONDS):
            if time.monotonic() - began > DRAIN_SECONDS or self.wait(0):
                log.warning("no scrape came; the last readings are stored, and served after the next start")
                return
            was_waiting = self._waiting_jobs
            self.tick(last=True)
            if was_waiting:  # A scrape before this tick did not show the jobs that waited for a name.
                since = time.monotonic()


def longest_interval(devices: Iterable[Device]) -> float:
    """Returns the longest time between readings in which no counter can wrap twice, with time to spare."""
    wraps = (device.range_uj / UJ_PER_JOULE / device.max_watts for device in devices if device.range_uj)
    return max(1, min([MAX_INTERVAL_SECONDS, *(seconds / 2 for seconds in wraps)]))


def run(
    config: Config,
    host: Host,
    node_name: str,
    state_dir: Path,
    address: str,
    web_config_file: Path | None,
    interval: float,
    run_socket: str,
) -> None:
    if not node_name.strip() or not node_name.isprintable():
        raise UserError(f"--node-name: expected a name in printable text, got {node_name!r}")
    signals = Signals()
    security = Security(web_config_file)
    meter = partial(open_meters, host, config.meters)
    tracker = partial(JobTracker, host, config.jobs, node_name)
    with closing(Node(config, host, node_name, state_dir, meter, tracker)) as node:
        exporter = Exporter(node, config, address, security, interval, signals)
        run_server = RunServer(run_socket, host, node_name, interval, cast(JobTracker, node.tracker))
        due, received = time.monotonic(), None
        while not received:
            began = time.monotonic()
            # A run's figures are summed from every tick's view. Its first is that of a change of jobs.
            if view := exporter.tick() if run_server.has_runs else exporter.tick_lazily():
                run_server.record(view, began)
                interval = _safe_interval(interval, view)
            notify_systemd("READY=1\nWATCHDOG=1")
            due = max(due + interval, time.monotonic() + interval / 2)
            received = exporter.wait(due)
        notify_systemd("STOPPING=1")
        run_server.close()
        began = time.monotonic()
        run_server.record(exporter.tick(), began)
        if received == signal.SIGTERM:
            exporter.drain()


def _safe_interval(interval: float, view: View) -> float:
    if (longest := longest_interval(each.interval.device for each in view.devices)) < interval:
        log.warning("--interval %g is too long for this machine; reading every %.0f s", interval, longest)
    return min(interval, longest)
