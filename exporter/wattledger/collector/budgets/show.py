"""Standings as metrics and as a status page's table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wattledger import units
from wattledger.collector.budgets import metrics
from wattledger.ledger.budget_status import BudgetStatus
from wattledger.serve import page
from wattledger.serve.exposition import Family, Metric, Sample, labels


def families(statuses: Sequence[BudgetStatus]) -> list[Family]:
    samples: dict[Metric, list[Sample]] = defaultdict(list)
    for status in statuses:
        ours = labels(**status.labels)
        for metric, more, value in _figures(status):
            samples[metric].append((ours + more, value))
    return list(samples.items())


def _figures(status: BudgetStatus) -> Iterator[tuple[Metric, str, float]]:
    limit, unit = status.budget.limit, status.budget.unit
    if "job_id" not in status.labels:
        yield metrics.LIMIT[unit], "", limit
    if status.used is not None:
        yield metrics.USED[unit], "", status.used
    if status.period is None:
        return
    yield metrics.PERIOD_START, "", status.period.start
    yield metrics.PERIOD_END, "", status.period.end
    yield metrics.PARTIAL, "", int(status.partial)
    if status.used is not None:
        yield metrics.REMAINING[unit], "", limit - status.used
    if status.projected is not None:
        yield metrics.PROJECTED[unit], "", status.projected
        yield metrics.HISTORY, "", status.history
    for window, ratio in status.burn.items():
        yield metrics.BURN, f',window="{window}"', ratio
    for reason, ratio in status.estimated.items():
        yield metrics.ESTIMATED, f',reason="{reason}"', ratio


def section(statuses: Sequence[BudgetStatus]) -> page.Html:
    headers = ("Budget", "State", ">Used", ">Projected", ">Limit")
    note = "Partial: some of the period's use is missing." * any(s.partial for s in statuses)
    return page.table("Budgets", headers, map(_row, statuses), note)


def _row(status: BudgetStatus) -> tuple[str, ...]:
    amount = units.grams if status.budget.unit == "grams" else units.kwh
    limit, used, projected = status.budget.limit, status.used, status.projected
    if used is None:
        state, tone = "unknown" if status.period else "cap", "plain"
    elif used > limit:
        state, tone = "exceeded", "bad"
    elif projected is not None and projected > limit:
        state, tone = "heading over", "warn"
    else:
        state, tone = "within", "good"
    job = status.labels.get("job_id")
    return (
        page.noted(status.labels["budget"], f"job {job}, {status.labels['job_name']}" if job else ""),
        page.badge(state + ", partial" * status.partial, tone),
        "" if used is None else page.bar(used / limit, amount(used)),
        "" if projected is None else amount(projected),
        amount(limit),
    )
