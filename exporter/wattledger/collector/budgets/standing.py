"""Where each calendar budget stands, worked out from its tally."""

from datetime import tzinfo
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from wattledger.collector.budgets.budget import Budget
from wattledger.collector.budgets.tally import Tally, Window
from wattledger.totals.client import Labels
from wattledger.totals.coverage import SLOT_SECONDS
from wattledger.totals.periods import DAY, HOUR, Period, period_at
from wattledger.totals.use import Key, Use

# Less history than this gives no pace worth showing.
_LEAST_HISTORY_SECONDS = 60


class Windows(NamedTuple):
    pace: int
    """Whole days or weeks, so that nights and weekends count in their right measure."""
    short: int
    long: int


WINDOWS = {
    "day": Windows(DAY, SLOT_SECONDS, HOUR),
    "week": Windows(7 * DAY, HOUR, 6 * HOUR),
    "month": Windows(7 * DAY, HOUR, 6 * HOUR),
    "quarter": Windows(14 * DAY, 3 * HOUR, DAY),
    "year": Windows(28 * DAY, 6 * HOUR, 3 * DAY),
}


class Standing(Struct):
    labels: Labels
    budget: Budget
    period: Period | None = None
    used: float | None = None
    projected: float | None = None
    partial: bool = False
    history: float = 0.0
    burn: dict[str, float] = {}
    estimated: dict[str, float] = {}


def needed_since(period: str, now: int, zone: tzinfo) -> int:
    if period == "run":
        return now - 7 * DAY  # only to tell whether it matches anything
    return min(period_at(period, now, zone).start, now - WINDOWS[period].pace)


class Outlook:
    """One tally seen in one period. All the budgets that share the two share its sums."""

    def __init__(self, tally: Tally, kind: str, now: int, zone: tzinfo) -> None:
        self._tally, self._kind, self._now = tally, kind, now
        self._period = period_at(kind, now, zone)
        self._windows = WINDOWS[kind]
        self._through = through = tally.through
        self._so_far = tally.between(self._period.start, through)
        self._pace, self._short, self._long, self._day = (
            tally.between(through - seconds, through) for seconds in (*self._windows, DAY)
        )

    def standings(self, budget: Budget) -> list[Standing]:
        by = self._tally.source.by
        if not budget.is_for_each:
            return [self._standing(budget, budget.scope, tuple(budget.scope[label] for label in by))]
        keys = sorted(self._so_far.uses.keys() | self._pace.uses.keys())
        scopes = ((budget.scope | dict(zip(by, key, strict=True)), key) for key in keys)
        return [self._standing(budget, scope, key) for scope, key in scopes if budget.covers(scope)]

    def _standing(self, budget: Budget, scope: Labels, key: Key) -> Standing:
        def amount(window: Window) -> float:
            return float(getattr(window.uses.get(key, Use()), budget.unit))

        standing = Standing(budget.labels(scope), budget, self._period, partial=True)
        if self._through < self._period.start:
            return standing
        standing.used = amount(self._so_far)
        standing.partial = (
            not self._so_far.exact
            or self._now - self._through > SLOT_SECONDS
            or self._so_far.uses.get(key, Use()).partial
        )
        standing.history = self._pace.known_seconds / self._windows.pace
        if self._pace.known_seconds >= _LEAST_HISTORY_SECONDS:
            unknown_seconds = max(0, self._period.end - self._through - self._last_time.known_seconds)
            rate = amount(self._pace) / self._pace.known_seconds
            standing.projected = standing.used + amount(self._last_time) + rate * unknown_seconds
        if self._now - self._through <= SLOT_SECONDS:
            even_rate = budget.limit / (self._period.end - self._period.start)
            standing.burn = {
                "short": amount(self._short) / self._windows.short / even_rate,
                "long": amount(self._long) / self._windows.long / even_rate,
            }
        day = self._day.uses.get(key, Use())
        standing.estimated = {"model": day.modelled_kwh / day.kwh if day.kwh else 0}
        if budget.unit == "grams":
            standing.estimated["guess"] = day.guessed_grams / day.grams if day.grams else 0
        return standing

    @cached_property
    def _last_time(self) -> Window:
        """The rest of a day or a week should go as it did last time: a night is not an average time."""
        if self._kind not in ("day", "week"):
            return self._tally.between(0, 0)
        return self._tally.between(self._through - self._windows.pace, self._period.end - self._windows.pace)
