"""Asks the question that the flags describe, and prints the answer."""

import sys
from collections.abc import Sequence
from contextlib import closing
from zoneinfo import ZoneInfo

from msgspec import Struct

from wattledger import tables
from wattledger.config import Config
from wattledger.report import output, terminal
from wattledger.report.job import read_job
from wattledger.report.period import read_period
from wattledger.report.ranges import read_range
from wattledger.totals.client import Labels, Prometheus
from wattledger.totals.periods import DAY, Period

_JOB_SEARCH_DAYS = 400


class Question(Struct, kw_only=True):
    period: str | None
    start: str | None
    end: str | None
    by: Sequence[str]
    jobs: Sequence[str]
    filters: Labels


def run(config: Config, question: Question, form: str, top: int, now: int) -> None:
    zone = ZoneInfo(config.timezone)
    default = f"{_JOB_SEARCH_DAYS}d" if question.jobs and not (question.start or question.end) else None
    period = read_range(question.period or default, question.start, question.end, now, zone)
    with closing(Prometheus(config.prometheus)) as prometheus:
        if question.jobs:
            ever = Period(min(period.start, now - _JOB_SEARCH_DAYS * DAY), now)
            jobs = [
                read_job(prometheus, config, job, question.filters, period, ever) for job in question.jobs
            ]
            if form == "table":
                return terminal.show_jobs(jobs, zone)
            text = (output.jobs_csv if form == "csv" else output.jobs_json)(jobs, zone)
            notes = [note for job in jobs for note in job.notes]
        else:
            report = read_period(prometheus, config, period, question.by, question.filters, zone)
            if form == "table":
                return terminal.show_period(report, zone, top)
            text = (output.period_csv if form == "csv" else output.period_json)(report, zone)
            notes = report.notes
    sys.stdout.write(text)
    if form == "csv":
        sys.stderr.writelines(f"{tables.printable(note)}\n" for note in notes)
    return None
