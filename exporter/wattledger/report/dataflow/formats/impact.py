"""A manifest for the Green Software Foundation's Impact Framework, using only its built-in plugins."""

import json
import textwrap
from collections.abc import Sequence

from wattledger.errors import UserError
from wattledger.periods import MINUTE
from wattledger.records import JOULES_PER_KWH
from wattledger.report.dataflow.footprint import MODEL_NAMES, Footprint
from wattledger.report.dataflow.formats import fields

_HEAD = """\
name: wattledger-dataflow
description: >-
  Energy (kWh, before PUE) and carbon (gCO2e) of Dataflow jobs. Each minute's power is the sum over its
  workers of {model}'s curve at that worker's own utilisation, plus any measured GPU power.
aggregation:
  metrics: [energy, carbon]
  type: both
initialize:
  plugins:
    joules:
      path: builtin
      method: Multiply
      config: {{input-parameters: [power, duration], output-parameter: joules}}
    energy:
      path: builtin
      method: Divide
      config: {{numerator: joules, denominator: {joules_per_kwh}, output: energy}}
      parameter-metadata:
        outputs:
          energy: {{unit: kWh, description: before PUE, aggregation-method: {{time: sum, component: sum}}}}
    carbon:
      path: builtin
      method: Multiply
      config: {{input-parameters: [energy, pue, grid/carbon-intensity], output-parameter: carbon}}
      parameter-metadata:
        outputs:
          carbon: {{unit: gCO2e, description: emissions, aggregation-method: {{time: sum, component: sum}}}}
tree:
  children:
"""


def one(job: Footprint) -> str:
    return many([job])


def many(jobs: Sequence[Footprint]) -> str:
    if not jobs:
        raise UserError("no Dataflow job ran in that period, and a manifest cannot be empty")
    head = _HEAD.format(model=MODEL_NAMES[jobs[0].model], joules_per_kwh=JOULES_PER_KWH)
    return head + textwrap.indent("".join(map(_component, jobs)), " " * 4)


def _component(job: Footprint) -> str:
    """Writes one job. Values are in JSON, which is valid YAML and keeps any name as text."""
    lines = [
        f"{json.dumps(job.job.job_id)}:",
        "  pipeline: {compute: [joules, energy, carbon]}",
        f"  defaults: {json.dumps({'cloud/region': job.region, 'pue': job.factor.pue})}",
        "  inputs:",
    ]
    names = ("timestamp", "duration", "workers", "cpu/utilization", "power", "grid/carbon-intensity")
    for minute, factor in job.minutes:
        values = fields.tidy(
            *(fields.timestamp(minute.start), MINUTE, minute.workers, 100 * minute.utilisation),
            *(minute.watts(job.model), factor.grams_per_kwh),
        )
        lines.append(f"    - {json.dumps(dict(zip(names, values, strict=True)))}")
    return "\n".join(lines) + "\n"
