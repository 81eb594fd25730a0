"""One object, with the chosen model's `kwh` (before PUE) and `grams` at its top level."""

from collections.abc import Sequence

import msgspec

from wattledger.report.dataflow.footprint import Footprint
from wattledger.report.dataflow.formats import fields


def one(job: Footprint) -> str:
    method = [f"{title}. {words}" for title, words in job.steps()]
    minutes = [dict(zip(fields.MINUTE_FIELDS, row, strict=True)) for row in fields.minute_rows(job)]
    return _encode(_summary(job) | {"method": method, "minutes": minutes})


def many(jobs: Sequence[Footprint]) -> str:
    kwh, grams = fields.tidy(sum(job.kwh for job in jobs), sum(job.grams for job in jobs))
    return _encode({"kwh": kwh, "grams": grams, "jobs": [_summary(job) for job in jobs]})


def _summary(job: Footprint) -> dict[str, object]:
    return {
        **dict(zip(fields.JOB_FIELDS, fields.job_row(job), strict=True)),
        "models": {
            model: dict(zip(("kwh", "grams"), fields.tidy(kwh, job.grams_by_model[model]), strict=True))
            for model, kwh in job.kwh_by_model.items()
        },
        "machine_types": sorted(job.machines),
        "intensity": [
            {"source": source, "basis": basis, "minutes": minutes}
            for (source, basis), minutes in job.sources.items()
        ],
        "notes": job.notes(),
    }


def _encode(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"
