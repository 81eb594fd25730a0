"""Asks Prometheus how far a project was booked, so that a collector that lost its state repeats nothing."""

import logging
from contextlib import closing

from msgspec.structs import replace

from wattledger.collector.dataflow.reader import DAY_SECONDS
from wattledger.collector.metrics import DATAFLOW_BOOKED
from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.totals.client import Prometheus, quoted

TIMEOUT_SECONDS = 2
"""A first start may have no Prometheus yet, and must not wait for one."""

log = logging.getLogger("wattledger")


def booked_times(config: Config, project: str, now: int) -> dict[str, int]:
    """By job id, with the project's own under the empty one. Nothing if Prometheus cannot tell."""
    seconds = max(DAY_SECONDS, round(config.dataflow.lookback_hours * 3600))
    # Where a scrape adds a `project` of its own, ours becomes `exported_project`.
    parts = (
        f"max_over_time({DATAFLOW_BOOKED.name}{{{ours}={quoted(project)}{rest}}}[{seconds}s])"
        for ours, rest in (("project", ', exported_project=""'), ("exported_project", ""))
    )
    try:
        with closing(Prometheus(replace(config.prometheus, timeout_seconds=TIMEOUT_SECONDS))) as prometheus:
            rows = prometheus.values(f"max by (job_id) ({' or '.join(parts)})", now)
    except UserError as error:
        log.info("looking back at %s without knowing what Prometheus has of it: %s", project, error)
        return {}
    return {labels.get("job_id", ""): int(moment) for labels, moment in rows if 0 < moment <= now}
