"""Reads what the collector publishes of the ledger."""

from collections.abc import Iterable

from sqlalchemy import Connection, func, select

from wattledger.ledger import audit, rows, schema
from wattledger.ledger.exporters import KnownExporter, load_exporters
from wattledger.ledger.journal import UNATTRIBUTED
from wattledger.ledger.schema import Epoch, Group, Run
from wattledger.ledger.usage import RUNS
from wattledger.periods import DAY, HOUR
from wattledger.records import UJ_PER_JOULE, EpochEnergy, JobName, Place

ON_SHOW_SECONDS = 600
"""How long a run is published after the collector last came across it."""
MAX_SHOWN_RUNS = 50_000
_DUPLICATE_SECONDS = 300


def groups(connection: Connection) -> dict[int, Group]:
    return {group.id: group for group in rows.load(connection, schema.groups, Group)}


def shown_runs(connection: Connection, now: float) -> list[Run]:
    """Loads the runs to publish, oldest first. After a long catch-up, only the newest fit."""
    run = schema.runs.c
    recent = select(run.id).where(
        run.read_time > now - ON_SHOW_SECONDS, run.kwh > 0, run.job_name != UNATTRIBUTED
    )
    newest = recent.order_by(run.end_time.desc()).limit(MAX_SHOWN_RUNS)
    return sorted(rows.load(connection, schema.runs, Run, run.id.in_(newest)), key=lambda run: run.start_time)


def recent_epochs_of_divided_runs(connection: Connection, runs: Iterable[Run], now: float) -> list[Epoch]:
    """Loads the epochs that a node may still publish, for those runs that have several."""
    epoch = schema.epochs.c
    divided: list[int] = []
    for ids in rows.chunks(run.id for run in runs):
        by_run = select(epoch.run_id).where(epoch.run_id.in_(ids)).group_by(epoch.run_id)
        divided += connection.scalars(by_run.having(func.count() > 1))
    may_show = ~epoch.ended | (epoch.scrape_time > now - DAY)
    return rows.load_among(connection, epoch.run_id, divided, Epoch, may_show)


def dataflow_epochs(connection: Connection, now: float, limit: int) -> dict[EpochEnergy, float]:
    """Loads the epochs of running and just-ended Dataflow jobs, each with its job's grams for a kWh."""
    run, epoch, group = schema.runs.c, schema.epochs.c, schema.groups.c
    names = group.cluster, group.grid_zone, run.job_id, run.job_name, group.team, group.user
    query = select(*names, run.grams / run.kwh, schema.epochs).select_from(
        RUNS.join(schema.epochs, epoch.run_id == run.id)
    )
    # An open epoch's run is read at each poll, and polls may be a day apart.
    shown = (run.read_time > now - ON_SHOW_SECONDS) | ~epoch.ended
    query = query.where(epoch.exporter_id.is_(None), run.kwh > 0, run.read_time > now - 2 * DAY, shown)
    lines = {}
    for row in connection.execute(query.order_by(run.end_time.desc()).limit(limit)):
        cluster, zone, *labels, grams_per_kwh = row[:7]
        found, name = Epoch(*row[7:]), JobName("dataflow", *labels)
        energy_uj = tuple(round(joules * UJ_PER_JOULE) for joules in found.joules)
        place, times = Place(found.node, cluster, zone), (found.start_time, found.last_use_time)
        line = EpochEnergy(found.epoch, name.job_id, name, place, energy_uj, *times, found.ended)
        lines[line] = grams_per_kwh
    return lines


def duplicates(connection: Connection, now: float) -> list[KnownExporter]:
    exporter = schema.exporters.c
    return load_exporters(connection, exporter.duplicate, exporter.scrape_time > now - _DUPLICATE_SECONDS)


def with_unattributed_energy(connection: Connection, now: float) -> list[tuple[KnownExporter, float]]:
    """Lists the exporters whose audit found energy missing in the last hour, with the joules."""
    gap, since = schema.gaps.c, now - HOUR
    nodes = select(gap.node).where(gap.reason == audit.MISSED, gap.end_time > since)
    found = load_exporters(connection, schema.exporters.c.node.in_(nodes))
    sums = ((each, sum(entry.joules for entry in each.unattributed if entry.end > since)) for each in found)
    return [(exporter, joules) for exporter, joules in sums if joules]
