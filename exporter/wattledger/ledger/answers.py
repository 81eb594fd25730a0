"""The JSON documents of the API, which `wattledger report` also prints."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from typing import Any

from sqlalchemy import func, select

from wattledger import units
from wattledger.errors import UserError
from wattledger.ledger import audit, rows, schema
from wattledger.ledger.budget_use import BudgetUse
from wattledger.ledger.coverage import LATE_SECONDS
from wattledger.ledger.runs import RunInfo, find_job, load_runs, running_seconds, select_runs
from wattledger.ledger.schema import Gap
from wattledger.ledger.usage import Filters, Usage, Use, total
from wattledger.periods import DAY, Period
from wattledger.ranges import moment_text
from wattledger.records import JOB_COLUMNS, Labels

Document = dict[str, Any]

MAX_ROWS = 500_000
_NAMED_IN_NOTES = 3
_GAP_NOTES = {
    audit.MISSED: "jobs on {nodes} were never scraped. Their energy is in the total as _unattributed.",
    audit.LOST: "an exporter lost {duration} of readings on {nodes}, so its jobs show too little.",
    audit.SILENT: "the scrapes of {nodes} stopped while jobs ran there, so those lack their latest use.",
    audit.UNPOLLED: "the latest Dataflow minutes of {nodes} have not been read.",
    audit.EXPIRED: "Google no longer held {duration} of Dataflow's minutes when they were asked for.",
}


class Answers:
    def __init__(self, usage: Usage, zone: tzinfo, filters: Labels) -> None:
        self._usage, self._zone, self._labels = usage, zone, filters
        self._filters: Filters = {label: [value] for label, value in filters.items()}

    def usage(self, period: Period, by: Sequence[str], budgets: Sequence[BudgetUse]) -> Document:
        if "job_id" in by:
            self._refuse_too_many_jobs(period)
        uses = self._usage.between(*period, by, self._filters)
        ranked = sorted(uses.items(), key=lambda item: (-item[1].grams, -item[1].kwh, item[0]))
        found = [(dict(zip(by, key, strict=True)), use) for key, use in ranked]
        return self._report(period, by, found, total(uses.values()), budgets)

    def jobs(self, period: Period, after: int, limit: int) -> Document:
        """Returns one page of the runs in a period, in the order in which the ledger met them."""
        run_id = schema.runs.c.id
        query = select_runs(self._filters, period).where(run_id > after).order_by(run_id).limit(limit + 1)
        runs = load_runs(self._usage.connection, query)
        page = runs[:limit]
        uses = self._usage.between(*period, ["run_id"], {"run_id": [run.id for run in page]})
        found = [(run.labels | self._life([run]), uses.get((run.id,), Use())) for run in page]
        everything = total(self._usage.between(*period, [], self._filters).values())
        report = self._report(period, [*JOB_COLUMNS, "start", "end", "final"], found, everything, [])
        return report | {"next_after": page[-1].id if len(runs) > limit else None}

    def job(self, wanted: str, within: Period | None, now: int) -> Document:
        """Returns the figures of one job's whole life."""
        usage = self._usage
        runs, others = find_job(usage.connection, wanted, self._filters, within)
        start, end = runs[0].start, max(run.end for run in runs)
        whole, opening, gaps = Use(), Use(), []
        for ids in rows.chunks(run.id for run in runs):
            whole.add(total(usage.between(0, end + DAY, [], {"run_id": ids}).values()))
            if start < usage.coverage.start:
                opening.add(total(usage.between(0, usage.coverage.start, [], {"run_id": ids}).values()))
            gaps += [gap for gap in usage.gaps(0, math.inf, {"run_id": ids}) if gap.run_id]
        missing = []
        if not all(run.final for run in runs):  # It may have run on while the ledger could not follow it.
            missing = [hole for hole in usage.coverage.missing(Period(int(end), now)) if hole.end == now]
        if runs[0].labels["scheduler"] == "dataflow":
            ours = usage.gaps(start, end + LATE_SECONDS if runs[-1].final else now, {})
            gaps += [gap for gap in ours if gap.reason in (audit.UNPOLLED, audit.EXPIRED)]
        tasks = len({run.labels["job_id"] for run in runs})
        labels = runs[-1].labels | ({"job_id": wanted} if tasks > 1 else {})
        notes = self._notes(missing, gaps, whole)
        if opening.kwh:
            notes.append(
                f"{units.kwh(opening.kwh)} of job {labels['job_id']} was used before the ledger's first"
                " sample, and is taken to have been used evenly."
            )
        notes += [
            f"The id was also given to {job[-1].labels['job_name']} of {job[-1].labels['user']}, from"
            f" {moment_text(job[0].start, self._zone)}. --period or --user selects that job."
            for job in others[-_NAMED_IN_NOTES:]
        ]
        return {
            **labels,
            "tasks": tasks,
            **self._life(runs),
            "seconds": _rounded(running_seconds(runs)),
            **self._figures(whole),
            "opening_kwh": _rounded(opening.kwh),
            "currency": self._currency(),
            "partial": bool(missing or gaps),
            "timezone": str(self._zone),
            "notes": notes,
        }

    def _report(
        self,
        period: Period,
        columns: Sequence[str],
        found: Iterable[tuple[Document, Use]],
        everything: Use,
        budgets: Sequence[BudgetUse],
    ) -> Document:
        missing, gaps = self._usage.coverage.missing(period), self._usage.gaps(*period, self._filters)
        all_partial = bool(missing) or any(gap.run_id is None for gap in gaps)
        scoped = {frozenset(budget.scope.items()): budget for budget in reversed(budgets)}

        def row(labels: Document, use: Use) -> Document:
            budget = scoped.get(frozenset((self._labels | labels).items())) if scoped else None
            return {
                **labels,
                **self._figures(use),
                "partial": all_partial or use.partial,
                "budget": budget and budget.budget,
                "budget_used_share": budget and _rounded(budget.used_share),
                "budget_partial": budget and budget.partial,
            }

        summed = row({}, everything)
        if missing == [period] and not everything.kwh:
            summed |= dict.fromkeys(self._figures(everything))
        return {
            **self._bounds(period),
            "timezone": str(self._zone),
            "by": list(columns),
            "partial": summed["partial"],
            "missing": list(map(self._bounds, missing)),
            "currency": self._currency(),
            "total": summed,
            "rows": [row(labels, use) for labels, use in found],
            "budgets": budgets,
            "notes": self._notes(missing, gaps, everything),
        }

    def _notes(self, missing: Sequence[Period], gaps: Sequence[Gap], use: Use) -> list[str]:
        holes = (" to ".join(moment_text(moment, self._zone) for moment in hole) for hole in missing)
        lacking = [f"Partial: the ledger lacks readings from {hole}." for hole in holes]
        return [*lacking, *_gap_notes(gaps), *self._price_notes(use)]

    def _refuse_too_many_jobs(self, period: Period) -> None:
        runs = select_runs(self._filters, period).with_only_columns(schema.runs.c.id).limit(MAX_ROWS + 1)
        if (self._usage.connection.scalar(select(func.count()).select_from(runs.subquery())) or 0) > MAX_ROWS:
            raise UserError(
                f"by: that period has over {MAX_ROWS:,} jobs."
                " Shorten it, add a filter, or page through /api/v1/jobs."
            )

    def _figures(self, use: Use) -> Document:
        priced = len(self._usage.currencies) == 1 and not math.isnan(use.cost)
        return {
            "kwh": _rounded(use.kwh),
            "grams": _rounded(use.grams),
            "cost": _rounded(use.cost) if priced else None,
            "idle_share": _share(use.idle_kwh, use.kwh),
            "modelled_share": _share(use.modelled_kwh, use.kwh),
            "facility_kwh": _rounded(use.facility_kwh),
        }

    def _currency(self) -> str | None:
        return "".join(self._usage.currencies) or None if len(self._usage.currencies) == 1 else None

    def _price_notes(self, use: Use) -> list[str]:
        notes = []
        if len(self._usage.currencies) > 1:
            notes.append("No cost: the prices are in several currencies. Set `price` in the report's config.")
        elif self._usage.currencies and math.isnan(use.cost):
            notes.append("Some nodes publish no price, so some costs are unknown. Set `price` in the config.")
        if use.guessed_grams > 0 and use.grams:
            share = units.percent(use.guessed_grams / use.grams)
            notes.append(f"{share} of the carbon uses the world's average. Set grid.zone on the nodes.")
        return notes

    def _life(self, runs: Sequence[RunInfo]) -> Document:
        start, end = runs[0].start, max(run.end for run in runs)
        return {"start": self._iso(start), "end": self._iso(end), "final": all(run.final for run in runs)}

    def _bounds(self, period: Period) -> Document:
        return {"from": self._iso(period.start), "to": self._iso(period.end)}

    def _iso(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, self._zone).isoformat(timespec="seconds")


def _gap_notes(gaps: Sequence[Gap]) -> list[str]:
    notes = []
    for reason, text in _GAP_NOTES.items():
        if found := [gap for gap in gaps if gap.reason == reason]:
            nodes = sorted({gap.node for gap in found})
            more = f" and {len(nodes) - _NAMED_IN_NOTES} more" if len(nodes) > _NAMED_IN_NOTES else ""
            duration = units.duration(max(gap.end_time - gap.start_time for gap in found))
            named = ", ".join(nodes[:_NAMED_IN_NOTES]) + more
            notes.append("Partial: " + text.format(nodes=named, duration=duration))
    return notes


def _share(part: float, whole: float) -> float | None:
    return _rounded(min(1, max(0, part / whole))) if whole else None


def _rounded(value: float | None) -> float | None:
    """Keeps twelve digits. Beyond them there is only the noise of adding floats."""
    return value and float(f"{value:.12g}")
