"""Standings as metrics and as a status page's table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wattledger import units
from wattledger.collector.budgets import metrics
from wattledger.ledger.standing import Standing
from wattledger.serve import page
from wattledger.serve.exposition import Family, Metric, Sample, labels


def families(standings: Sequence[Standing]) -> list[Family]:
    samples: dict[Metric, list[Sample]] = defaultdict(list)
    for standing in standings:
        ours = labels(**standing.labels)
        for metric, more, value in _figures(standing):
            samples[metric].append((ours + more, value))
    return list(samples.items())


def _figures(standing: Standing) -> Iterator[tuple[Metric, str, float]]:
    limit, unit = standing.budget.limit, standing.budget.unit
    if "job_id" not in standing.labels:
        yield metrics.LIMIT[unit], "", limit
    if standing.used is not None:
        yield metrics.USED[unit], "", standing.used
    if standing.period is None:
        return
    yield metrics.PERIOD_START, "", standing.period.start
    yield metrics.PERIOD_END, "", standing.period.end
    yield metrics.PARTIAL, "", int(standing.partial)
    if standing.used is not None:
        yield metrics.REMAINING[unit], "", limit - standing.used
    if standing.projected is not None:
        yield metrics.PROJECTED[unit], "", standing.projected
        yield metrics.HISTORY, "", standing.history
    for window, ratio in standing.burn.items():
        yield metrics.BURN, f',window="{window}"', ratio
    for reason, ratio in standing.estimated.items():
        yield metrics.ESTIMATED, f',reason="{reason}"', ratio


def section(standings: Sequence[Standing]) -> page.Html:
    headers = ("Budget", "State", ">Used", ">Projected", ">Limit")
    note = "Partial: some of the period's use is missing." * any(s.partial for s in standings)
    return page.table("Budgets", headers, map(_row, standings), note)


def _row(standing: Standing) -> tuple[str, ...]:
    amount = units.grams if standing.budget.unit == "grams" else units.kwh
    limit, used, projected = standing.budget.limit, standing.used, standing.projected
    if used is None:
        state, tone = "unknown" if standing.period else "cap", "plain"
    elif used > limit:
        state, tone = "exceeded", "bad"
    elif projected is not None and projected > limit:
        state, tone = "heading over", "warn"
    else:
        state, tone = "within", "good"
    job = standing.labels.get("job_id")
    return (
        page.noted(standing.labels["budget"], f"job {job}, {standing.labels['job_name']}" if job else ""),
        page.badge(state + ", partial" * standing.partial, tone),
        "" if used is None else page.bar(used / limit, amount(used)),
        "" if projected is None else amount(projected),
        amount(limit),
    )
