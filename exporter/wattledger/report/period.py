"""Totals for a period, by team, user, job name or job."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import tzinfo
from itertools import groupby

from msgspec import Struct

from wattledger import units
from wattledger.booked import Book
from wattledger.config import Config
from wattledger.report.budgets import BudgetUse, read_budgets
from wattledger.report.figures import PLACE, Figures, Place, guess_note, read_prices
from wattledger.report.ranges import moment_text
from wattledger.totals.client import Labels, Prometheus, matchers
from wattledger.totals.coverage import NO_RULES, Stretch, stretches
from wattledger.totals.periods import Period
from wattledger.totals.use import Key, Use, read_use

_JOB = ("job_id", "job_name", "team", "user", "scheduler", "cluster")


class Row(Struct, gc=False):
    labels: Labels
    figures: Figures
    partial: bool
    budget: BudgetUse | None
    """The fullest of those whose scope is just this row."""


class PeriodReport(Struct):
    period: Period
    by: tuple[str, ...]
    filters: Labels
    rows: list[Row]
    total: Row
    budgets: list[BudgetUse]
    missing: list[Period]
    currency: str
    notes: list[str]


def read_period(
    prometheus: Prometheus,
    config: Config,
    period: Period,
    groups: Sequence[str],
    filters: Labels,
    zone: tzinfo,
) -> PeriodReport:
    by = tuple(dict.fromkeys(label for group in groups for label in (_JOB if group == "job" else (group,))))
    book: Book = "job" if "job_name" in (*by, *filters) else "group"
    labels = tuple(dict.fromkeys((*by, *PLACE)))
    cluster_at, zone_at = map(labels.index, PLACE)
    held, missing = _coverage(prometheus, period)
    parts: dict[Key, list[tuple[Place, Use]]] = defaultdict(list)
    for start, end in held:
        for key, use in read_use(prometheus, book, labels, matchers(filters), start, end).items():
            parts[key[: len(by)]].append(((key[cluster_at], key[zone_at]), use))

    prices = read_prices(prometheus, config, Period(period.start, held[-1].end if held else period.end))
    # At its very end, a period's budgets already show the next.
    budgets = read_budgets(prometheus, filters, period.end - 1)
    fullest = {frozenset(budget.scope.items()): budget for budget in reversed(budgets)}

    def row(key: Key, uses: list[tuple[Place, Use]]) -> Row:
        own = dict(zip(by, key, strict=False))
        partial = bool(missing) or any(use.partial for _, use in uses)
        figures = prices.figures(uses) if held else Figures()
        return Row(own, figures, partial, fullest.get(frozenset((filters | own).items())))

    rows = [row(key, uses) for key, uses in sorted(parts.items())]
    rows.sort(key=lambda row: (-(row.figures.grams or 0), -(row.figures.kwh or 0)))
    everything = [part for uses in parts.values() for part in uses]
    notes = [
        f"Partial: Prometheus holds no totals from {moment_text(start, zone)} to {moment_text(end, zone)}."
        for start, end in missing
    ]
    if not held:
        notes.append(f"If it should: {NO_RULES}")
    if undated_kwh := sum(use.opening_kwh for _, use in everything):
        notes.append(f"Partial: {units.kwh(undated_kwh)} of unknown date is left out. --job includes it.")
    if any(use.gap_seconds for _, use in everything):
        notes.append("Partial: an exporter lost readings, so the jobs that it had then show too little.")
    total = row((), everything)
    if held and prices.by_place and total.figures.cost is None:
        notes.append("Some nodes publish no price, so some costs are unknown. Set `price` in the config.")
    notes += [*guess_note(use for _, use in everything), *filter(None, [prices.note])]
    return PeriodReport(period, by, filters, rows, total, budgets, missing, prices.currency, notes)


def _coverage(prometheus: Prometheus, period: Period) -> tuple[list[Period], list[Period]]:
    """The parts of the period that Prometheus holds, and those that it does not."""
    found = stretches(prometheus, *period)
    if (reached := found[-1].end if found else period.start) < period.end:
        found.append(Stretch(reached, period.end, False))
    parts: dict[bool, list[Period]] = {True: [], False: []}
    for known, (*run,) in groupby(found, lambda stretch: stretch.known):
        parts[known].append(Period(run[0].start, run[-1].end))
    return parts[True], parts[False]
