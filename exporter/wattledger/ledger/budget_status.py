"""Where each budget stands."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from wattledger.config import Config
from wattledger.config.budgets import EACH, SCOPE_LABELS
from wattledger.ledger.budget import Budget, ScopeKind
from wattledger.ledger.budget_use import BudgetUse
from wattledger.ledger.coverage import LATE_SECONDS
from wattledger.ledger.departments import Departments
from wattledger.ledger.factors import one_currency
from wattledger.ledger.history import History, SharedUsage, Window
from wattledger.ledger.journal import LEAST_KWH
from wattledger.ledger.schema import SEVERAL_CURRENCIES, Group, Run
from wattledger.ledger.usage import Key, Usage, Use
from wattledger.periods import DAY, HOUR, Period, period_at
from wattledger.records import JOB_COLUMNS, Labels

MAX_JOBS_PER_CAP = 100
_SHOWN_FROM = 0.8
# Less history than this gives no pace worth showing.
_LEAST_HISTORY_SECONDS = 60


class Windows(NamedTuple):
    pace: int
    """Whole days or weeks, so that nights and weekends count in their right measure."""
    short: int
    long: int


WINDOWS = {
    "day": Windows(DAY, HOUR // 4, HOUR),
    "week": Windows(7 * DAY, HOUR, 6 * HOUR),
    "month": Windows(7 * DAY, HOUR, 6 * HOUR),
    "quarter": Windows(14 * DAY, 3 * HOUR, DAY),
    "year": Windows(28 * DAY, 6 * HOUR, 3 * DAY),
}


class BudgetStatus(Struct):
    labels: Labels
    budget: Budget
    period: Period | None = None
    used: float | None = None
    projected: float | None = None
    partial: bool = False
    restated: bool = False
    history: float = 0.0
    burn: dict[str, float] = {}
    estimated: dict[str, float] = {}


class BudgetEvaluator:
    """All budgets at one moment. Those with the same kind of scope and period share their sums."""

    def __init__(self, usage: Usage, budgets: Sequence[Budget], now: int, config: Config) -> None:
        self._budgets, self._now, self._zone = budgets, now, ZoneInfo(config.timezone)
        self._factors = usage.factors
        self._departments = Departments(usage.connection, config.departments)
        sources = {budget.source for budget in budgets if budget.period != "run"}
        shared = SharedUsage(usage, sources, self._departments)
        self._history = cache(lambda source: History(shared, source, now))

    def calendar(self, for_report: bool = False) -> Iterator[BudgetStatus]:
        """Evaluates the calendar budgets. A report that ends with a period is about that period."""

        @cache
        def outlook(source: ScopeKind, kind: str) -> Outlook:
            period = period_at(kind, self._now - 1 if for_report else self._now, self._zone)
            return Outlook(self._history(source), kind, period, self._now, brief=for_report)

        for budget in self._budgets:
            if budget.period != "run":
                for status in outlook(budget.source, budget.period).statuses(budget):
                    status.restated = self._is_restated(status)
                    yield status

    def _is_restated(self, status: BudgetStatus) -> bool:
        if status.period is None or status.budget.unit == "kwh":
            return False
        clusters = [status.labels["cluster"]] if "cluster" in status.labels else []
        return bool(self._factors.restatements_in(status.period, clusters))

    def for_report(self) -> Iterator[BudgetUse]:
        for status in self.calendar(for_report=True):
            budget, labels = status.budget, status.labels
            scope = {label: labels[label] for label in SCOPE_LABELS if label in labels}
            figures = budget.unit, budget.limit, status.used, None, status.projected, status.partial
            yield BudgetUse(
                labels["budget"], budget.period, scope, *figures, status.restated, budget.currency
            )

    def caps(self, runs: Sequence[Run], groups: dict[int, Group]) -> Iterator[BudgetStatus]:
        """Yields each cap on runs, its largest run, and its others that are near it or over."""
        caps = [budget for budget in self._budgets if budget.period == "run"]
        uses: dict[tuple[str, ...], Use] = defaultdict(Use)
        for run in runs if caps else ():
            group = groups[run.group_id]
            if group.scheduler != "node" and run.job_name != "_other":
                key = run.job_id, run.job_name, group.team, group.user, group.scheduler, group.cluster
                uses[key].add(Use(run.kwh, grams=run.grams, cost=run.cost))
        jobs = [(dict(zip(JOB_COLUMNS, key, strict=True)), use) for key, use in uses.items()]
        for labels, _ in jobs:
            labels["department"] = self._departments.of(labels["team"])
        ranked = {
            unit: sorted(jobs, key=lambda job: -getattr(job[1], unit)) for unit in {cap.unit for cap in caps}
        }
        for cap in caps:
            ours = cap.labels(cap.scope)
            yield BudgetStatus(ours, cap)
            covered = (job for job in ranked[cap.unit] if cap.covers(job[0]))
            for rank, (labels, use) in enumerate(covered):
                used = getattr(use, cap.unit)
                if rank == MAX_JOBS_PER_CAP or (rank and used < _SHOWN_FROM * cap.limit):
                    break
                job = {label: labels[label] for label in JOB_COLUMNS}
                yield BudgetStatus(ours | {"scope": "job"} | job, cap, used=used)

    def unmatched_seconds(self, budgets: Sequence[Budget]) -> Iterator[float | None]:
        """Yields None for a budget that some job has matched, and otherwise the history's length."""
        scopes_of = cache(lambda source: Scopes(source, self._history(source).keys()))
        for budget in budgets:
            history, matched = self._history(budget.source), any(scopes_of(budget.source).covered_by(budget))
            yield None if matched else max(0, history.through - history.start)


class Scopes:
    """The scopes of one kind that have some use, indexed so that no budget looks at the others'."""

    def __init__(self, source: ScopeKind, keys: Iterable[Key]) -> None:
        self._by, self._keys = source.by, sorted(keys)
        self._by_named: dict[tuple[int, ...], dict[Key, list[Key]]] = {}

    def covered_by(self, budget: Budget) -> Iterator[tuple[Labels, Key]]:
        values = [budget.scope[label] for label in self._by]
        named = tuple(place for place, value in enumerate(values) if value != EACH)
        if named not in self._by_named:
            index = self._by_named[named] = defaultdict(list)
            for key in self._keys:
                index[tuple(key[place] for place in named)].append(key)
        for key in self._by_named[named][tuple(values[place] for place in named)]:
            scope = budget.scope | dict(zip(self._by, key, strict=True))
            if not budget.is_for_each or budget.covers(scope):
                yield scope, key


class Outlook:
    """One history seen in one period."""

    def __init__(self, history: History, kind: str, period: Period, now: int, brief: bool = False) -> None:
        self._by, self._period, self._brief = history.source.by, period, brief
        self._windows = windows = WINDOWS[kind]
        self._through = through = history.through
        self._is_late = now - through > LATE_SECONDS
        self._so_far = history.between(period.start, through)
        self._pace = history.between(through - windows.pace, through, known_only=True)
        self._scopes = Scopes(history.source, self._so_far.uses.keys() | self._pace.uses.keys())
        # The rest of a day or a week should go as it did last time: a night is not an average time.
        last_time = (through - windows.pace, period.end - windows.pace) if kind in ("day", "week") else (0, 0)
        self._last_time = history.between(*last_time, known_only=True)
        if not brief:
            self._short, self._long, self._day = (
                history.between(through - seconds, through) for seconds in (windows.short, windows.long, DAY)
            )

    def statuses(self, budget: Budget) -> list[BudgetStatus]:
        by = self._by
        if not budget.is_for_each:
            return [self._status(budget, budget.scope, tuple(budget.scope[label] for label in by))]
        return [self._status(budget, scope, key) for scope, key in self._scopes.covered_by(budget)]

    def _status(self, budget: Budget, scope: Labels, key: Key) -> BudgetStatus:
        def amount(window: Window) -> float:
            return float(getattr(window.uses.get(key, Use()), budget.unit))

        status = BudgetStatus(budget.labels(scope), budget, self._period, partial=True)
        if self._is_late and self._through < self._period.start:
            return status
        so_far = self._so_far.uses.get(key, Use())
        if budget.unit == "cost" and one_currency((so_far.currency, budget.currency)) == SEVERAL_CURRENCIES:
            return status
        status.used = amount(self._so_far)
        unpriced = budget.unit == "cost" and so_far.unpriced_kwh > LEAST_KWH
        status.partial = not self._so_far.exact or self._is_late or so_far.partial or unpriced
        status.history = self._pace.known_seconds / self._windows.pace
        if self._pace.known_seconds >= _LEAST_HISTORY_SECONDS:
            unknown_seconds = max(0, self._period.end - self._through - self._last_time.known_seconds)
            rate = amount(self._pace) / self._pace.known_seconds
            status.projected = status.used + amount(self._last_time) + rate * unknown_seconds
        if self._brief:
            return status
        if not self._is_late:
            even_rate = budget.limit / (self._period.end - self._period.start)
            status.burn = {
                "short": amount(self._short) / self._windows.short / even_rate,
                "long": amount(self._long) / self._windows.long / even_rate,
            }
        day = self._day.uses.get(key, Use())
        status.estimated = {"model": day.modelled_kwh / day.kwh if day.kwh else 0}
        if budget.unit == "grams":
            status.estimated["guess"] = day.guessed_grams / day.grams if day.grams else 0
        return status
