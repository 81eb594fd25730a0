"""Brings the tallies up to date, stores them, and publishes every budget."""

from collections.abc import Iterator
from functools import cache
from zoneinfo import ZoneInfo

from wattledger.collector.budgets import metrics, show
from wattledger.collector.budgets.archive import Archive
from wattledger.collector.budgets.budget import read_budgets
from wattledger.collector.budgets.runs import largest_runs
from wattledger.collector.budgets.standing import Outlook, Standing, needed_since
from wattledger.collector.budgets.tally import Source, Tally
from wattledger.collector.loop import Context, Loop, Step
from wattledger.errors import UserError
from wattledger.records import Health
from wattledger.serve.exposition import Sample, labels
from wattledger.totals.client import Prometheus
from wattledger.totals.coverage import NO_RULES, SLOT_SECONDS
from wattledger.totals.use import Key

_RETRY_SECONDS = 10
# A new Prometheus takes a scrape and an evaluation or two to open its books.
_PATIENCE_SECONDS = 180


def loops(context: Context) -> list[Loop]:
    return [BudgetLoop(context)] if context.config.budgets else []


class BudgetLoop:
    name = "budgets"

    def __init__(self, context: Context) -> None:
        self._context = context
        self._budgets = read_budgets(context.config.budgets)
        self._zone = ZoneInfo(context.config.timezone)
        self._prometheus = Prometheus(context.config.prometheus)
        self._began = context.clock.unix()
        self._archive: Archive | None = None
        self._tallies: dict[Source, Tally] = {}
        self._runs: list[Standing] = []

    def step(self) -> Step:
        if self._archive is None:
            self._archive = Archive(self._context.state_dir / "budgets.db")
            for budget in self._budgets:
                source = budget.source
                self._tallies[source] = self._archive.tallies.setdefault(source, Tally(source))
        now = int(self._context.clock.unix())
        try:
            reading = self._read(now)
        except UserError as error:
            reading = Health(self.name, "down", str(error))
        storing = self._archive.save()
        standings = [*self._standings(now), *self._runs]
        families = [*show.families(standings), (metrics.UNMATCHED, list(self._unmatched()))]
        pause = self._context.interval
        if not all(tally.through == now for tally in self._tallies.values()):
            pause = min(pause, _RETRY_SECONDS)
        return Step(pause, families, [reading, storing], [show.section(standings)])

    def close(self) -> None:
        self._prometheus.close()
        if self._archive:
            self._archive.close()

    def _read(self, now: int) -> Health:
        since: dict[Source, int] = {}
        for source, period in {(budget.source, budget.period) for budget in self._budgets}:
            since[source] = min(since.get(source, now), needed_since(period, now, self._zone))
        for source, tally in self._tallies.items():
            tally.update(self._prometheus, since[source], now, self._zone)
        window_seconds = max(SLOT_SECONDS, round(2 * self._context.interval))
        caps = (budget for budget in self._budgets if budget.period == "run")
        self._runs = [run for cap in caps for run in largest_runs(self._prometheus, cap, now, window_seconds)]
        url = self._prometheus.url
        if all(tally.through >= now for tally in self._tallies.values()):
            return Health(self.name, "up", f"totals from {url}")
        if now - self._began < _PATIENCE_SECONDS:
            return Health(self.name, "up", f"waiting for the first totals from {url}")
        return Health(self.name, "down", f"{url} has no recent totals", NO_RULES)

    def _standings(self, now: int) -> Iterator[Standing]:
        @cache
        def outlook(source: Source, period: str) -> Outlook:
            return Outlook(self._tallies[source], period, now, self._zone)

        for budget in self._budgets:
            if budget.period == "run":
                yield Standing(budget.labels(budget.scope), budget)
            else:
                yield from outlook(budget.source, budget.period).standings(budget)

    def _unmatched(self) -> Iterator[Sample]:
        @cache
        def history(source: Source) -> tuple[set[Key], int]:
            spans = [span for span in self._tallies[source].spans if span.known]
            return {key for span in spans for key, _ in span.uses}, sum(s.end - s.start for s in spans)

        for budget in self._budgets:
            by = budget.source.by
            keys, seconds = history(budget.source)
            if budget.is_for_each:
                matched = any(budget.covers(budget.scope | dict(zip(by, key, strict=True))) for key in keys)
            else:
                matched = tuple(budget.scope[label] for label in by) in keys
            yield labels(**budget.labels(budget.scope)), 0 if matched else seconds
