"""Reports as data: JSON and CSV."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

import msgspec
from msgspec.structs import asdict

from wattledger import tables
from wattledger.report.figures import Figures
from wattledger.report.job import Footprint
from wattledger.report.period import PeriodReport, Row
from wattledger.totals.periods import Period

Record = dict[str, Any]


def period_json(report: PeriodReport, zone: tzinfo) -> str:
    return _json(
        {
            **_bounds(report.period, zone),
            "partial": report.total.partial,
            "missing": [_bounds(period, zone) for period in report.missing],
            "currency": report.currency or None,
            "total": _row(report.total),
            "rows": list(map(_row, report.rows)),
            "budgets": report.budgets,
            "notes": report.notes,
        }
    )


def period_csv(report: PeriodReport, zone: tzinfo) -> str:
    shared = {"currency": report.currency, **_bounds(report.period, zone)}
    return _csv([*report.by, *_row(report.total), *shared], [_row(row) | shared for row in report.rows])


def jobs_json(jobs: Sequence[Footprint], zone: tzinfo) -> str:
    records: list[Record] = [_job(job, zone) | {"notes": job.notes} for job in jobs]
    if len(records) == 1:
        return _json(records[0])
    a, b = records
    keys = ("seconds", "kwh", "grams", "cost")
    return _json({"jobs": records, "b_over_a": {key: ratio(a[key], b[key]) for key in keys}})


def jobs_csv(jobs: Sequence[Footprint], zone: tzinfo) -> str:
    records = [_job(job, zone) for job in jobs]
    return _csv(list(records[0]), records)


def ratio(a: float | None, b: float | None) -> float | None:
    return b / a if a and b is not None else None


def _row(row: Row) -> Record:
    budget = row.budget
    return {
        **row.labels,
        **_figures(row.figures),
        "partial": row.partial,
        "budget": budget and budget.budget,
        "budget_used_share": budget and _rounded(budget.used_share),
        "budget_partial": budget and budget.partial,
    }


def _job(job: Footprint, zone: tzinfo) -> Record:
    return {
        **job.labels,
        "tasks": job.tasks,
        "start": _iso(job.start, zone),
        "seconds": _rounded(job.seconds),
        **_figures(job.figures),
        "opening_kwh": _rounded(job.opening_kwh),
        "currency": job.currency or None,
    }


def _figures(figures: Figures) -> Record:
    return {name: _rounded(value) for name, value in asdict(figures).items()}


def _rounded(value: float | None) -> float | None:
    """Beyond twelve digits there is only the noise of adding floats."""
    return value and float(f"{value:.12g}")


def _bounds(period: Period, zone: tzinfo) -> Record:
    return {"from": _iso(period.start, zone), "to": _iso(period.end, zone)}


def _iso(moment: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(moment, zone).isoformat(timespec="seconds")


def _json(document: Record) -> str:
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def _csv(header: list[str], records: Sequence[Record]) -> str:
    rows = ([str(v).lower() if isinstance(v, bool) else v for v in record.values()] for record in records)
    return tables.csv_text(header, rows)
