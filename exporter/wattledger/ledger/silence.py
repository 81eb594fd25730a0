"""Marks as partial the jobs that were running on a node when its scrapes stopped."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sqlalchemy import Connection, delete, select

from wattledger.ledger import rows, schema
from wattledger.ledger.audit import GONE, HELD_SECONDS, SILENT
from wattledger.ledger.coverage import LATE_SECONDS
from wattledger.ledger.exporters import Interval, KnownExporter
from wattledger.ledger.schema import ExporterRow, Gap
from wattledger.ledger.scrapes import Scrapes
from wattledger.ledger.usage import RUNS
from wattledger.periods import DAY

_LONGEST_SILENCE_SECONDS = 45 * DAY
_LONGEST_SCRAPE_SECONDS = 300


def note_failing(
    connection: Connection, down: set[tuple[str, str]], unread: Sequence[float], now: float
) -> None:
    """`down` has the job and instance of each target that Prometheus lists, but cannot scrape.

    `unread` tells how far each Prometheus that is out of reach was read. It may be a shard.
    """
    connection.execute(delete(schema.gaps).where(schema.gaps.c.reason == SILENT))
    if down or unread:
        failing = [
            exporter
            for exporter in _last_scraped(connection, now - _LONGEST_SILENCE_SECONDS, now - LATE_SECONDS)
            if exporter.address[2:] in down
            or any(abs(exporter.last_scrape - moment) < _LONGEST_SCRAPE_SECONDS for moment in unread)
        ]
        rows.store(
            connection, schema.gaps, list(_running_jobs(connection, failing, SILENT, now + LATE_SECONDS))
        )


def outages(scrapes: Scrapes, read_through: float | None) -> list[Interval]:
    """The long times, up to the last of these scrapes, in which no node was scraped."""
    times = {moment for target in scrapes.targets.values() for moment in target.times()}
    since = read_through or min(times, default=0)
    moments = [since, *sorted(moment for moment in times if moment > since)]
    return [(start, end) for start, end in pairwise(moments) if end - start > HELD_SECONDS]


def note_nodes_gone(connection: Connection, found: Sequence[Interval]) -> None:
    """A node that is not scraped after an outage has taken its counters along. One that returns has not."""
    gap, epoch = schema.gaps.c, schema.epochs.c
    is_back = select(1).where(
        epoch.run_id == gap.run_id, epoch.node == gap.node, epoch.scrape_time > gap.start_time
    )
    connection.execute(delete(schema.gaps).where(gap.reason == GONE, is_back.exists()))
    for start, end in found:
        gone = _last_scraped(connection, start - _LONGEST_SCRAPE_SECONDS, start)
        rows.store(connection, schema.gaps, list(_running_jobs(connection, gone, GONE, end)))


def _last_scraped(connection: Connection, start: float, end: float) -> list[KnownExporter]:
    table = schema.exporters
    found = rows.load(
        connection, table, ExporterRow, table.c.scrape_time.between(start, end), ~table.c.duplicate
    )
    return list(map(KnownExporter.of, found))


def _running_jobs(
    connection: Connection, exporters: Sequence[KnownExporter], reason: str, end: float
) -> Iterator[Gap]:
    """A gap from its last scrape until `end`, for each job that ran in an exporter's last scrape."""
    epoch, run = schema.epochs.c, schema.runs.c
    for chunk in rows.chunks(exporters):
        last_scrapes = {exporter.id: exporter.last_scrape for exporter in chunk}
        query = select(epoch.epoch, epoch.node, epoch.run_id, epoch.exporter_id, epoch.scrape_time).where(
            # A run is read after it is scraped, which lets the index find it.
            run.read_time >= min(last_scrapes.values()) - LATE_SECONDS,
            epoch.exporter_id.in_(last_scrapes),
            ~epoch.ended,
            schema.groups.c.scheduler != "node",
        )
        found = connection.execute(query.select_from(RUNS.join(schema.epochs, epoch.run_id == run.id)))
        for epoch_id, node, run_id, exporter_id, scraped in found.all():
            if scraped >= last_scrapes[exporter_id]:
                yield Gap(f"{reason}/{epoch_id}/{node}", reason, scraped, end, node, run_id)
