"""Asks Prometheus how far projects were booked, so that a collector that lost its state repeats nothing.

Without an answer, a lost state looks like a first start. The look back is then a draft, which Prometheus
does not get until it has answered, or has shown by scraping us that it runs but is out of our reach.
"""

import logging
from collections.abc import Sequence
from contextlib import closing

from msgspec.structs import replace

from wattledger.collector.dataflow.ledger import Marks
from wattledger.collector.dataflow.reader import DAY_SECONDS
from wattledger.collector.loop import Context
from wattledger.collector.metrics import DATAFLOW_BOOKED
from wattledger.errors import UserError
from wattledger.totals.client import NoServerError, Prometheus, quoted

TIMEOUT_SECONDS = 2
"""A first start may have no Prometheus yet, and must not wait for one."""
PATIENCE_SECONDS = 600
"""Of being scraped: what scrapes can be back before what answers queries."""

log = logging.getLogger("wattledger")


class Resumer:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._began_scraped = context.scraped_seconds()
        self._asked_scraped: float | None = None

    def look_up(self, marks: Marks) -> dict[str, dict[str, int]]:
        """By project, what an earlier life had booked, if that is news. Begins and ends `marks`' draft."""
        context, first = self._context, self._asked_scraped is None
        now, scraped = int(context.clock.unix()), context.scraped_seconds()
        known = {} if marks.draft_since else marks.read_through
        projects = [project for project in context.config.dataflow.projects if project not in known]
        due = first or (marks.draft_since and scraped != self._asked_scraped)
        self._asked_scraped = scraped
        if not (due and projects):
            return {}
        scrapes = context.scrapes()
        try:
            found = self._ask(projects, marks.draft_since or now, now, first)
        except UserError as error:
            # A Prometheus on this machine that keeps scraping us would answer, so there is none here.
            elsewhere = isinstance(error, NoServerError) and error.local and scrapes >= 2
            if elsewhere or scraped - self._began_scraped >= PATIENCE_SECONDS or known:
                log.info("looking back at Dataflow without knowing what Prometheus has of it: %s", error)
                marks.draft_since = 0
            elif not marks.draft_since:
                log.info("keeping Dataflow's figures from Prometheus until it says what it has: %s", error)
                marks.draft_since = now
            return {}
        if not found:
            marks.draft_since = 0
        return found

    def _ask(self, projects: Sequence[str], since: int, now: int, quick: bool) -> dict[str, dict[str, int]]:
        config = self._context.config
        seconds = max(DAY_SECONDS, round(config.dataflow.lookback_hours * 3600)) + max(0, now - since)
        settings = replace(config.prometheus, timeout_seconds=TIMEOUT_SECONDS) if quick else config.prometheus
        with closing(Prometheus(settings)) as prometheus:
            found = {project: _booked_times(prometheus, project, seconds, now) for project in projects}
        return {project: times for project, times in found.items() if "" in times}


def _booked_times(prometheus: Prometheus, project: str, seconds: int, now: int) -> dict[str, int]:
    """By job id, with the project's own under the empty one."""
    # Where a scrape adds a `project` of its own, ours becomes `exported_project`.
    parts = (
        f"max_over_time({DATAFLOW_BOOKED.name}{{{ours}={quoted(project)}{rest}}}[{seconds}s])"
        for ours, rest in (("project", ', exported_project=""'), ("exported_project", ""))
    )
    rows = prometheus.values(f"max by (job_id) ({' or '.join(parts)})", now)
    return {labels.get("job_id", ""): int(moment) for labels, moment in rows if 0 < moment <= now}
