"""The API's documents as CSV. It imports no database library, so that `wattledger report` starts quickly."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wattledger import tables
from wattledger.records import JOB_COLUMNS

_FIGURES = ("kwh", "grams", "cost", "idle_share", "modelled_share")
_REPORT = (
    *_FIGURES,
    "partial",
    "budget",
    "budget_used_share",
    "budget_partial",
    "currency",
    "from",
    "to",
    "facility_kwh",
)
_JOB = (
    *JOB_COLUMNS,
    "tasks",
    "start",
    "seconds",
    *_FIGURES,
    "opening_kwh",
    "currency",
    "facility_kwh",
    "end",
    "final",
    "partial",
)


def report_csv(report: Mapping[str, Any]) -> str:
    shared = {name: report[name] for name in ("currency", "from", "to")}
    return _csv([*report["by"], *_REPORT], (row | shared for row in report["rows"]))


def jobs_csv(jobs: Iterable[Mapping[str, Any]]) -> str:
    return _csv(_JOB, jobs)


def _csv(header: Sequence[str], records: Iterable[Mapping[str, Any]]) -> str:
    cells = ((record[name] for name in header) for record in records)
    return tables.csv_text(
        header, ([str(v).lower() if isinstance(v, bool) else v for v in row] for row in cells)
    )
