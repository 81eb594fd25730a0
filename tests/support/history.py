"""The real ledger and the shipped rules, on a real Prometheus and simulated time.

    fleet = Fleet([Job("7", START + 60, START + 3600, team="physics")])
    with history(tmp_path, fleet) as past:
        past.run(until=START + 2 * HOUR)
        past.total("team:wattledger_energy_kwh:total", at=past.now) == approx(fleet.kwh())

In each interval the fleet is scraped, then the collector books and is scraped, and then the rules run.
Rules that read their own output are evaluated one instant at a time, the others as range queries.
"""

import contextlib
import random
import re
from collections import defaultdict

import yaml

from tests.support.history_fleet import DAY, HOUR, START, Fleet, Job
from tests.support.history_fleet import _key as scraped_as
from tests.support.keeper import Keeper
from tests.support.prometheus import Prometheus, prometheus
from wattledger.stack import rules

__all__ = ["DAY", "HOUR", "START", "Fleet", "History", "Job", "history", "scraped"]

# The head block must take samples of any age, in the order in which we make them.
KEEP_IN_MEMORY = (
    "--storage.tsdb.min-block-duration=2000d",
    "--storage.tsdb.max-block-duration=2000d",
    "--storage.tsdb.retention.time=20000d",
)


def _seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": HOUR, "d": DAY}[duration[-1]]


class History(Prometheus):
    """A Prometheus whose present is `now`. Query it with `at=`; add series of your own with `write`."""

    def __init__(self, url, fleet, groups=(), interval=60, failed_evaluations=0.0, keeper=None):
        super().__init__(url)
        self.fleet = fleet
        self.now = fleet.start
        self.keeper = keeper
        """The collector; None while there is none."""
        self.collector_labels = {}
        """What the scrape adds to the collector's series."""
        self._groups = groups
        self._interval = interval
        self._failed_evaluations = failed_evaluations
        self._random = random.Random(1)
        self._shown = defaultdict(set)

    def run(self, until):
        """Scrapes the fleet and evaluates the rules up to `until`."""
        while self.now < until:
            end = min(until, self.now + 5000 * self._interval)
            self.record(self.fleet.scrapes(self.now, end))
            if self.keeper:
                self.record(self._collector_scrapes(end))
            for group in self._groups:
                self._run_group(group, end)
            self.now = end

    def outage(self, until):
        """Prometheus is down: nothing is scraped or evaluated."""
        self.now = until

    def empty(self):
        """Prometheus loses its disk."""
        self.forget(before=self.now + 1)

    def _collector_scrapes(self, end):
        for at in range(int(self.now // self._interval + 1) * self._interval, int(end) + 1, self._interval):
            target = {"job": "wattledger", "instance": "collector:9878"} | self.collector_labels
            samples = self.keeper.poll(at - 0.7).samples
            yield "collector", at - 0.5, {scraped_as(s.name, s.labels, target): s.value for s in samples}

    def _run_group(self, group, end):
        step = max(self._interval, _seconds(group.get("interval", "1s")))
        times = range(int(self.now // step + 1) * step, int(end) + 1, step)
        recorded = [rule for rule in group["rules"] if "record" in rule]
        # A failed evaluation stops before some rule: the first, if it was missed altogether.
        stops = {
            at: self._random.choice([0, self._random.randrange(len(recorded))])
            for at in times
            if recorded and self._random.random() < self._failed_evaluations
        }
        for index, rule in enumerate(recorded):
            due = [at for at in times if index < stops.get(at, len(recorded))]
            source = (group["name"], index)
            if re.search(rf"(?<![\w:]){rule['record']}(?![\w:])", rule["expr"]):
                for at in due:
                    rows = {_key(rule, labels): value for labels, value in self.query(rule["expr"], at)}
                    self.record([(source, at, rows)])
            elif due:
                results = defaultdict(dict)
                for labels, samples in self.query_range(rule["expr"], times[0], times[-1], step):
                    key = _key(rule, labels)
                    for at, value in samples:
                        results[at][key] = value
                self.record([(source, at, results[at]) for at in due])

    def record(self, snapshots):
        """Stores each (source, time, {labels: value}), ending the series that its source no longer shows."""
        series = defaultdict(list)
        for source, at, rows in snapshots:
            for key in self._shown[source] - rows.keys():
                series[key].append((at, None))
            for key, value in rows.items():
                series[key].append((at, value))
            self._shown[source] = set(rows)
        self.write((dict(key), samples) for key, samples in series.items())


def _key(rule, labels):
    return tuple(sorted((labels | rule.get("labels", {}) | {"__name__": rule["record"]}).items()))


@contextlib.contextmanager
def history(
    directory, fleet, interval=60, more_rules=(), failed_evaluations=0.0, settings=None, collector=True
):
    """`more_rules` are rule files whose recording rules run after ours. `settings` are the collector's."""
    texts = [rules.render(interval_seconds=interval), *(path.read_text() for path in more_rules)]
    groups = [group for text in texts for group in yaml.safe_load(text)["groups"]]
    with prometheus(directory, None, *KEEP_IN_MEMORY) as server, contextlib.ExitStack() as stack:
        keeper = None
        if collector:
            settings = {"prometheus": {"url": server.url}, **(settings or {})}
            keeper = stack.enter_context(Keeper(directory / "state", **settings))
        yield History(server.url, fleet, groups, interval, failed_evaluations, keeper)


@contextlib.contextmanager
def scraped(directory, fleet):
    """A Prometheus that only scrapes the fleet."""
    with prometheus(directory, None, *KEEP_IN_MEMORY) as server:
        past = History(server.url, fleet)
        past.process = server.process
        yield past
