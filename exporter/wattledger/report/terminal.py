"""Reports as tables for people."""

from collections.abc import Callable, Sequence
from datetime import tzinfo

from wattledger import tables, units
from wattledger.report.budgets import BudgetUse
from wattledger.report.figures import Figures, percent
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
    if shown:
        _show_rows(report, shown)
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


def _show_rows(report: PeriodReport, shown: Sequence[Row]) -> None:
    priced = any(row.figures.cost is not None for row in report.rows)
    by = list(map(_title, report.by))
    rows = [
        {_title(label): value for label, value in row.labels.items()}
        | _figures(row.figures, report.currency, priced)
        | {"Budget": _budget_share(row.budget)}
        for row in (*shown, report.total)
    ]
    rows[-1][by[0]] = "Total"
    widths = {title: max(len(title), *(len(row.get(title, "")) for row in rows)) + 3 for title in rows[0]}
    if not any(row.budget for row in shown):
        del widths["Budget"]
    spare = ["Budget"]  # Budgets have a table of their own, too.
    if "Job" in by:
        spare += ["Scheduler", "Cluster", "User", "Team", "Cost", "Modelled"]
        if len({row["Job"] for row in rows[:-1]}) < len(shown):
            spare = [title for title in spare if title not in ("Scheduler", "Cluster")]
        for title in ("Scheduler", "Cluster"):
            if title != by[0] and len({row[title] for row in rows[:-1]}) == 1:
                del widths[title]
    console = tables.console()
    # On a narrow terminal, fewer columns read better than names folded to a letter or two.
    for title in spare:
        if sum(widths.values()) - 3 > console.width and title != by[0]:
            widths.pop(title, None)
    *body, footer = ([row.get(title, "") for title in widths] for row in rows)
    console.print(tables.table(list(widths), body, len(widths.keys() & by), footer))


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
        "Idle": _text(figures.idle_share, percent),
        "Modelled": _text(figures.modelled_share, percent),
    }


def _budget_share(budget: BudgetUse | None) -> str:
    return _text(budget.used_share, percent) + " (partial)" * budget.partial if budget else ""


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
