"""The JSON documents of the API, which `wattledger report` also prints."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec import structs
from sqlalchemy import func, select

from wattledger import units
from wattledger.errors import UserError
from wattledger.groupings import CALENDAR_LABELS
from wattledger.ledger import audit, notes, rows, schema, waste_ranking
from wattledger.ledger.breakdown import Breakdown, calendar
from wattledger.ledger.budget_use import BudgetUse
from wattledger.ledger.coverage import LATE_SECONDS
from wattledger.ledger.departments import Departments
from wattledger.ledger.fields import Fields, rounded
from wattledger.ledger.hindsight import hindsight
from wattledger.ledger.question import Question
from wattledger.ledger.runs import (
    RunInfo,
    find_job,
    load_runs,
    resources_of,
    running_seconds,
    runs_in_their_jobs,
    select_runs,
    unfinished_runs,
)
from wattledger.ledger.schema import Restatement
from wattledger.ledger.search import search_runs
from wattledger.ledger.timeline import TimeStep, timeline
from wattledger.ledger.usage import RUNS, Key, Usage, Use, conditions, total
from wattledger.periods import DAY, Period
from wattledger.ranges import moment_text
from wattledger.records import JOB_COLUMNS, JOULES_PER_KWH, UNNAMED, UNPLACED

Document = dict[str, Any]

MAX_ROWS = 500_000


class Answers:
    def __init__(self, usage: Usage, departments: Departments, question: Question) -> None:
        self._usage, self._departments, self._question = usage, departments, question
        self._zone = question.zone
        self._breakdown = Breakdown(usage, departments, question.zone)
        self._filters = self._breakdown.stored_filters(question.filters)

    def usage(self, period: Period, by: Sequence[str], budgets: Sequence[BudgetUse]) -> Document:
        if "job_id" in by:
            self._refuse_too_many_jobs(period, by)
        uses = self._breakdown.between(period, by, self._filters, self._question.spread)
        dates = [place for place, label in enumerate(by) if label in CALENDAR_LABELS]
        ranked = sorted(
            uses.items(),
            key=lambda row: ([row[0][place] for place in dates], -row[1].grams, -row[1].kwh, row[0]),
        )
        found = [(dict(zip(by, key, strict=True)), use) for key, use in ranked]
        report = self._report(period, by, found, total(uses.values()), budgets)
        if "job_id" in by:
            runs = unfinished_runs(self._usage.connection, self._filters, period)
            unfinished = {tuple(run.labels.values()) for run in runs}
            for row in report["rows"]:
                row["final"] = tuple(row[label] for label in JOB_COLUMNS) not in unfinished
        return report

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

    def search(self, period: Period) -> Document:
        """Returns one page of the runs in a period, sorted, each with the figures of its whole life."""
        usage, question = self._usage, self._question
        found = search_runs(usage.connection, question, self._filters, question.limit + 1)
        runs = found[: question.limit]
        uses: dict[Key, Use] = {}
        for ids in rows.chunks(run.id for run in runs):
            uses |= usage.between(0, usage.coverage.last_use, ["run_id"], {"run_id": ids})
        fields = Fields(total(uses.values()), question.price)
        counts = runs_in_their_jobs(usage.connection, runs)

        def row(run: RunInfo) -> Document:
            use = uses.get((run.id,), Use())
            return {
                **run.labels,
                **self._life([run]),
                "seconds": rounded(run.end - run.start),
                "runs": counts[run.id],
                **fields.of(use),
                "partial": use.partial or bool(self._unfollowed([run], question.now)),
            }

        missing, gaps = usage.coverage.missing(period), usage.gaps(*period, self._filters)
        return {
            **self._heading(period),
            "partial": bool(missing or gaps),
            "currency": fields.currency,
            "rows": list(map(row, runs)),
            "next_offset": question.offset + len(runs) if len(found) > len(runs) else None,
            "restatements": list(map(self._restatement, restatements := self._restatements_in(period))),
            "notes": [
                *notes.of_gaps(missing, gaps, self._zone),
                *notes.of_restatements(restatements, self._zone),
                *fields.notes(),
            ],
        }

    def budgets(self, period: Period, budgets: Sequence[BudgetUse]) -> Document:
        """Returns the calendar budgets as they stood at a period's end."""
        return {**self._heading(period), "rows": list(map(structs.asdict, budgets)), "notes": []}

    def waste(self, period: Period) -> Document:
        ranked = waste_ranking.ranking(self._usage, self._departments, self._question, self._filters)
        return self._heading(period) | ranked

    def job(self, wanted: str, within: Period | None, now: int, with_timeline: bool = False) -> Document:
        """Returns the figures of one job's whole life."""
        usage = self._usage
        runs, others = find_job(usage.connection, wanted, self._filters, within)
        start, end = runs[0].start, max(run.end for run in runs)
        whole, opening, gaps = Use(), Use(), []
        first_sample = usage.coverage.first_sample
        for ids in rows.chunks(run.id for run in runs):
            whole.add(total(usage.between(0, end + DAY, [], {"run_id": ids}).values()))
            if start < first_sample:
                opening.add(total(usage.between(0, first_sample, [], {"run_id": ids}).values()))
            gaps += [gap for gap in usage.gaps(0, math.inf, {"run_id": ids}) if gap.run_id]
        missing = self._unfollowed(runs, now)
        if runs[0].labels["scheduler"] == "dataflow":
            ours = usage.gaps(start, end + LATE_SECONDS if runs[-1].final else now, {})
            gaps += [gap for gap in ours if gap.reason in (audit.UNPOLLED, audit.EXPIRED)]
        tasks = len({run.labels["job_id"] for run in runs})
        labels = runs[-1].labels | ({"job_id": wanted} if tasks > 1 else {})
        fields, life = Fields(whole, self._question.price), self._life(runs)
        restatements = usage.factors.restatements_in(Period(int(start), math.ceil(end)), [labels["cluster"]])
        said = [
            *notes.of_gaps(missing, gaps, self._zone),
            *([] if life["final"] else [notes.provisional(labels["job_id"])]),
            *notes.of_restatements(restatements, self._zone),
            *fields.notes(),
        ]
        # A job that began only minutes before the first sample is dated well enough to need no note.
        if (opening_kwh := opening.kwh - opening.estimated_kwh) > 0 and start < usage.coverage.start:
            said.append(
                f"{units.kwh(opening_kwh)} of job {labels['job_id']} was used before the ledger's first"
                " sample, and is taken to have been used evenly."
            )
        said += [
            f"The id was also given to {job[-1].labels['job_name']} of {job[-1].labels['user']}, from"
            f" {moment_text(job[0].start, self._zone)}. --period or --user selects that job."
            for job in others[-notes.MOST_NAMED :]
        ]
        return {
            **labels,
            "department": self._departments.of(labels["team"]),
            "tasks": tasks,
            "runs": len(runs),
            **life,
            "seconds": rounded(running_seconds(runs)),
            **fields.of(whole),
            **resources_of(usage.connection, runs),
            "waste": waste_ranking.of_job(usage, runs, self._question.shortest_seconds),
            "best_start": hindsight(usage, runs, now, self._zone),
            "opening_kwh": rounded(opening_kwh),
            "currency": fields.currency,
            "partial": bool(missing or gaps),
            "restatements": list(map(self._restatement, restatements)),
            "timezone": str(self._zone),
            "as_of": self._as_of(),
            "notes": said,
            **({"rows": list(map(self._step, timeline(usage, runs)))} if with_timeline else {}),
        }

    def _unfollowed(self, runs: Sequence[RunInfo], now: int) -> list[Period]:
        """Lists the time in which a job may have run on while the ledger could not follow it."""
        if all(run.final for run in runs):
            return []
        since = Period(int(max(run.end for run in runs)), now)
        return [hole for hole in self._usage.coverage.missing(since) if hole.end == now]

    def _step(self, step: TimeStep) -> Document:
        seconds = step.end - step.start
        return {
            "from": self._iso(step.start),
            "to": self._iso(step.end),
            "watts": rounded(step.kwh * JOULES_PER_KWH / seconds) if seconds > 0 else None,
            "grams_per_kwh": rounded(step.grams / step.facility_kwh) if step.facility_kwh > 0 else None,
            "kwh": rounded(step.kwh),
            "grams": rounded(step.grams),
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
        for_all = [*missing, *((gap.start_time, gap.end_time) for gap in gaps if gap.run_id is None)]
        dates = [label for label in columns if label in CALENDAR_LABELS]
        partial_dates = {
            tuple(labels.values())
            for part, labels in calendar(period, dates, self._zone)
            if any(start < part.end and end > part.start for start, end in for_all)
        }
        scoped = {frozenset(budget.scope.items()): budget for budget in reversed(budgets)}
        chosen = {
            label: values[0] if len(values) == 1 else "" for label, values in self._question.filters.items()
        }
        fields = Fields(everything, self._question.price)

        def row(labels: Document, use: Use) -> Document:
            budget = scoped.get(frozenset((chosen | labels).items())) if scoped else None
            lacks_time = tuple(labels[date] for date in dates) in partial_dates if labels else bool(for_all)
            return {
                **labels,
                **fields.of(use),
                "partial": lacks_time or use.partial,
                "budget": budget and budget.budget,
                "budget_used_share": budget and rounded(budget.used_share),
                "budget_partial": budget and budget.partial,
            }

        summed = row({}, everything)
        summed["partial"] |= bool(gaps)
        if missing == [period] and not everything.kwh:
            summed |= dict.fromkeys(fields.of(everything))
        restatements = self._restatements_in(period)
        unplaced_share = self._unplaced_share(period, everything)
        return {
            **self._heading(period),
            "by": list(columns),
            "partial": summed["partial"],
            "missing": list(map(self._bounds, missing)),
            "currency": fields.currency,
            "spread": self._question.spread,
            "unplaced_share": unplaced_share,
            "total": summed,
            "rows": [row(labels, use) for labels, use in found],
            "budgets": budgets,
            "restatements": list(map(self._restatement, restatements)),
            "notes": [
                *notes.of_gaps(missing, gaps, self._zone),
                *notes.of_unplaced(unplaced_share),
                *notes.of_restatements(restatements, self._zone),
                *fields.notes(),
            ],
        }

    def _unplaced_share(self, period: Period, everything: Use) -> float | None:
        """Returns the part of the report's energy that could not be placed in a job, or in a team."""
        teams = [team for team in (UNPLACED, UNNAMED) if team in self._filters.get("team", [team])]
        uses = self._usage.between(*period, [], {**self._filters, "team": teams})
        return rounded(total(uses.values()).kwh / everything.kwh) if everything.kwh else None

    def _refuse_too_many_jobs(self, period: Period, by: Sequence[str]) -> None:
        if "day" in by or "node" in by:
            day = schema.run_days.c.day
            own = schema.run_days.c.owner_id == schema.runs.c.id
            days = day.between(period.start // DAY, period.end // DAY)
            found = (
                select(1).select_from(RUNS.join(schema.run_days, own)).where(days, *conditions(self._filters))
            )
        else:
            found = select_runs(self._filters, period).with_only_columns(schema.runs.c.id)
        counted = select(func.count()).select_from(found.limit(MAX_ROWS + 1).subquery())
        if (self._usage.connection.scalar(counted) or 0) > MAX_ROWS:
            raise UserError(
                f"by: that period has over {MAX_ROWS:,} rows of jobs."
                " Shorten it, add a filter, or page through /api/v1/jobs."
            )

    def _restatements_in(self, period: Period) -> list[Restatement]:
        return self._usage.factors.restatements_in(period, self._question.filters.get("cluster", ()))

    def _restatement(self, restatement: Restatement) -> Document:
        told = {
            name: value for name, value in structs.asdict(restatement).items() if not name.startswith("undo")
        }
        period = Period(told.pop("start_time"), told.pop("end_time"))
        return told | self._bounds(period) | {"made_time": self._iso(restatement.made_time)}

    def _life(self, runs: Sequence[RunInfo]) -> Document:
        start, end = runs[0].start, max(run.end for run in runs)
        return {"start": self._iso(start), "end": self._iso(end), "final": all(run.final for run in runs)}

    def _heading(self, period: Period) -> Document:
        return {**self._bounds(period), "timezone": str(self._zone), "as_of": self._as_of()}

    def _as_of(self) -> str | None:
        """Returns how far the ledger has read its sources."""
        return self._iso(end) if (end := self._usage.coverage.end) else None

    def _bounds(self, period: Period) -> Document:
        return {"from": self._iso(period.start), "to": self._iso(period.end)}

    def _iso(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, self._zone).isoformat(timespec="seconds")
