"""Reports as tables for people."""

from collections.abc import Callable, Sequence
from datetime import tzinfo

from wattledger import tables, units
from wattledger.report.budgets import BudgetUse
from wattledger.report.figures import Figures
from wattledger.report.job import LABELS, Footprint
from wattledger.report.output import ratio
from wattledger.report.period import PeriodReport, Row
from wattledger.report.ranges import moment_text

_TITLES = {"job_id": "Job", "job_name": "Name"}


def show_period(report: PeriodReport, zone: tzinfo, top: int) -> None:
    start, end = (moment_text(moment, zone) for moment in report.period)
    filters = "".join(f", {label} {value}" for label, value in report.filters.items())
    _say(f"{start} to {end} {zone}{filters}" + " (partial)" * report.total.partial, "")
    shown = report.rows[: top or None]
    # Where there is only one cluster or scheduler, the width is better spent on names.
    by = [
        label
        for label in report.by
        if "job_id" not in report.by or label in LABELS[:4] or len({row.labels[label] for row in shown}) > 1
    ]
    priced = any(row.figures.cost is not None for row in report.rows)
    budgeted = any(row.budget for row in (*shown, report.total))

    def cells(row: Row) -> list[str]:
        figures = _figures(row.figures, report.currency, priced)
        return [*figures.values(), *[_budget_share(row.budget)] * budgeted]

    if shown:
        header = [*map(_title, by), *_figures(Figures(), "", priced), *["Budget"] * budgeted]
        rows = ([*(row.labels[label] for label in by), *cells(row)] for row in shown)
        footer = ["Total", *[""] * (len(by) - 1), *cells(report.total)]
        tables.console().print(tables.table(header, rows, len(by), footer))
    else:
        _say("Nothing was booked." if report.total.figures.kwh is not None else "No figures.")
    notes = list(report.notes)
    if hidden := len(report.rows) - len(shown):
        notes.append(f"The total includes {hidden:,} smaller rows. --top 0 shows them.")
    if report.budgets:
        _say("")
        header = ["Budget", "Used", "Limit", "Share", "Projected"]
        tables.console().print(tables.table(header, map(_budget_cells, report.budgets[: top or None])))
    if notes:
        _say("", *notes)


def show_jobs(jobs: Sequence[Footprint], zone: tzinfo) -> None:
    priced = any(job.figures.cost is not None for job in jobs)
    columns = [
        {
            **{_title(label): job.labels[label] for label in LABELS[1:]},
            "Tasks": str(job.tasks) if any(other.tasks > 1 for other in jobs) else "",
            "Start": f"{moment_text(job.start, zone)} {zone}",
            "Time": units.duration(job.seconds),
            "Mean power": _text(_watts(job), units.watts),
            **_figures(job.figures, job.currency, priced),
        }
        for job in jobs
    ]
    header = ["Job", *(job.labels["job_id"] for job in jobs)]
    if len(jobs) > 1:
        header.append("Change")
        columns.append(_changes(*jobs))
    titles = (title for title in columns[0] if any(column.get(title) for column in columns[: len(jobs)]))
    rows = ([title, *(column.get(title, "") for column in columns)] for title in titles)
    tables.console().print(tables.table(header, rows, len(header)))
    if notes := dict.fromkeys(note for job in jobs for note in job.notes):
        _say("", *notes)


def _changes(a: Footprint, b: Footprint) -> dict[str, str]:
    def amounts(job: Footprint) -> dict[str, float | None]:
        kwh, grams, cost = job.figures.kwh, job.figures.grams, job.figures.cost
        return {"Time": job.seconds, "Mean power": _watts(job), "Energy": kwh, "Carbon": grams, "Cost": cost}

    changes = {
        title: _text(ratio(first, amounts(b)[title]), lambda times: f"{times - 1:+.1%}")
        for title, first in amounts(a).items()
    }
    if a.figures.idle_share is not None and b.figures.idle_share is not None:
        changes["Idle"] = f"{(b.figures.idle_share - a.figures.idle_share) * 100:+.0f} points"
    return changes


def _watts(job: Footprint) -> float | None:
    return ratio(job.seconds, (job.figures.kwh or 0) * 3.6e6)


def _figures(figures: Figures, currency: str, priced: bool) -> dict[str, str]:
    def money(cost: float) -> str:
        return f"{cost:,.{4 if 0 < cost < 0.1 else 2}f} {currency}".rstrip()

    return {
        "Energy": _text(figures.kwh, units.kwh),
        "Carbon": _text(figures.grams, units.grams),
        **({"Cost": _text(figures.cost, money)} if priced else {}),
        "Idle": _text(figures.idle_share, "{:.0%}".format),
        "Modelled": _text(figures.modelled_share, "{:.0%}".format),
    }


def _budget_share(budget: BudgetUse | None) -> str:
    return _text(budget.used_share, "{:.0%}".format) + " (partial)" * budget.partial if budget else ""


def _budget_cells(budget: BudgetUse) -> list[str]:
    unit = units.grams if budget.unit == "grams" else units.kwh
    used, projected = _text(budget.used, unit), _text(budget.projected, unit)
    return [budget.budget, used, unit(budget.limit), _budget_share(budget), projected]


def _text(value: float | None, write: Callable[[float], str]) -> str:
    return "?" if value is None else write(value)


def _title(label: str) -> str:
    return _TITLES.get(label, label.capitalize())


def _say(*lines: str) -> None:
    print(*map(tables.printable, lines), sep="\n")
