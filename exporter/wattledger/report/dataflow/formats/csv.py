"""A row for each minute of a job, or for each job of a list."""

from collections.abc import Sequence

from wattledger.report.dataflow.footprint import Footprint
from wattledger.report.dataflow.formats import fields
from wattledger.tables import csv_text


def one(job: Footprint) -> str:
    return csv_text(fields.MINUTE_FIELDS, fields.minute_rows(job))


def many(jobs: Sequence[Footprint]) -> str:
    rows = [(*fields.job_row(job), " ".join(job.notes())) for job in jobs]
    return csv_text((*fields.JOB_FIELDS, "notes"), rows)
