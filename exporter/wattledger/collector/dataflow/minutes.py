"""Books each job's minutes exactly once: one transaction stores the energy and how far it has been read."""

import os
from collections.abc import Sequence
from operator import add

from msgspec import Struct, field
from sqlalchemy import Connection, delete

from wattledger.collector.dataflow.names import Names
from wattledger.collector.dataflow.prices import Prices
from wattledger.collector.dataflow.reader import DAY_SECONDS, RETENTION_SECONDS
from wattledger.collector.dataflow.usage import MINUTE_SECONDS, Job, Minute, Tally, Trace
from wattledger.config import Config
from wattledger.config.dataflow import DataflowConfig
from wattledger.ledger import audit, rows, schema
from wattledger.ledger.coverage import LATE_SECONDS, Coverage
from wattledger.ledger.journal import Energy, Journal
from wattledger.ledger.schema import Epoch, Gap
from wattledger.records import (
    DATAFLOW_NODE_PREFIX,
    SLOTS,
    UJ_PER_JOULE,
    DeviceEnergy,
    DeviceKey,
    EmissionFactor,
    JobName,
    Place,
    slot,
)

GRACE_SECONDS = 600
"""How much longer than the usual delay we wait for missing workers, before job-level figures stand in."""
OVERLAP_SECONDS = 900
"""Each poll reads this much again, for what came late. It must exceed the grace."""
_FOREVER = 1e12


class OpenEpoch(Struct):
    epoch: str
    name: JobName
    place: Place


class JobMark(Struct):
    job: Job
    polled_project: str
    region: str
    earlier_vcpu_seconds: float
    through: int = 0
    last: Minute | None = None
    """Its last booked minute, while it runs."""
    tally: Tally = field(default_factory=Tally)
    unmetered_gpus: bool = False
    open: OpenEpoch | None = None


class Marks(Struct):
    read_through: dict[str, int] = {}
    """By project."""
    read_from: dict[str, int] = {}
    """By project: where its first look back began."""
    jobs: dict[str, JobMark] = {}
    resumed: dict[str, int] = {}
    """By job: how far it was booked, where a `dataflow.db` knew no more of it than that."""
    devices: list[DeviceEnergy] = []
    gap_seconds: dict[str, float] = {}

    @staticmethod
    def load(connection: Connection) -> "Marks":
        return rows.load_state(connection, "dataflow", Marks) or Marks()

    def store(self, connection: Connection) -> None:
        rows.store_state(connection, "dataflow", self)

    def window(self, project: str, settings: DataflowConfig, now: float) -> tuple[int, int]:
        """What to read next."""
        settled = settled_at(settings, now)
        start = first_look_back(settings, now)
        if project in self.read_through:
            through = min(self.read_through[project], settled)
            first = min(self.read_from.get(project, 0), through - MINUTE_SECONDS)
            start = max(through - OVERLAP_SECONDS, settled - RETENTION_SECONDS, first)
        return start, min(settled, start + DAY_SECONDS)


def settled_at(settings: DataflowConfig, now: float) -> int:
    """The time up to which Google's data no longer changes."""
    return int(now - settings.delay_seconds) // MINUTE_SECONDS * MINUTE_SECONDS


def first_look_back(settings: DataflowConfig, now: float) -> int:
    return settled_at(settings, now) - max(1, round(settings.lookback_hours * 60)) * MINUTE_SECONDS


def note_overdue(connection: Connection, marks: Marks, settings: DataflowConfig, coverage: Coverage) -> None:
    """Totals are partial from the time by which a project's next minutes should have been booked."""
    connection.execute(delete(schema.gaps).where(schema.gaps.c.reason == audit.UNPOLLED))
    usual_seconds = settings.delay_seconds + settings.poll_seconds + LATE_SECONDS
    gaps = []
    for project in settings.projects:
        due = marks.read_through.get(project, coverage.dataflow_from or 0) + usual_seconds
        gaps.append(Gap(f"{audit.UNPOLLED}/{project}", audit.UNPOLLED, due, _FOREVER, project))
    rows.store(connection, schema.gaps, gaps)


def post_row(
    journal: Journal,
    epoch: Epoch,
    cluster: str,
    factor: EmissionFactor,
    period: tuple[float, float],
    joules: Sequence[float],
    counted: bool = True,
) -> None:
    """`joules` is a row of `SLOTS`. The workers' CPUs are modelled, and their GPUs measured."""
    if any(joules):
        idle = joules[slot("cpu", "idle")]
        energy = Energy(*period, sum(joules), idle, idle + joules[slot("cpu", "active")])
        journal.post(epoch.run_id, journal.factor_set_id(cluster, factor, None, "dataflow"), energy, counted)
        epoch.set_joules(list(map(add, epoch.joules, joules)))
        epoch.last_use_time = max(epoch.last_use_time, period[1])


class MinuteBooking:
    """One poll's transaction."""

    def __init__(self, connection: Connection, config: Config, prices: Prices, now: float) -> None:
        self._config, self._prices, self._now = config, prices, now
        self._names = Names(config)
        self._journal = Journal(connection, now, config.price)
        self._marks = Marks.load(connection)
        self._devices = {line.counter: line for line in self._marks.devices}
        opened = (mark.open for mark in self._marks.jobs.values() if mark.open)
        self._journal.load_epochs((each.epoch, each.place.node) for each in opened)

    def book(self, project: str, traces: Sequence[Trace], start: int, end: int) -> None:
        marks, journal, settings = self._marks, self._journal, self._config.dataflow
        settled = settled_at(settings, self._now)
        marks.read_from.setdefault(project, start)
        for trace in traces:
            mark = self._mark(project, trace)
            self._post(mark, _due(mark, trace, settled))
        through = marks.read_through.get(project, start)
        if (lost := start - through) > 0:
            marks.gap_seconds["past_retention"] = marks.gap_seconds.get("past_retention", 0) + lost
            gap = Gap(f"{audit.EXPIRED}/{project}/{start}", audit.EXPIRED, through, start, project)
            rows.store(journal.connection, schema.gaps, [gap])
        marks.read_through[project] = max(end, through)
        running = {trace.job.job_id for trace in traces if trace.minutes[-1].end >= end - MINUTE_SECONDS}
        for job_id, mark in marks.jobs.items():
            if mark.polled_project == project and job_id not in running:
                mark.last = None
        self._forget_ended_jobs()
        marks.devices = list(self._devices.values())
        marks.store(journal.connection)
        journal.coverage.dataflow_polled = max(
            journal.coverage.dataflow_polled or 0, end + settings.delay_seconds
        )
        note_overdue(journal.connection, marks, settings, journal.coverage)
        journal.save()

    def _forget_ended_jobs(self) -> None:
        marks, settings = self._marks, self._config.dataflow
        through = {
            project: end for project, end in marks.read_through.items() if project in settings.projects
        }
        for mark in marks.jobs.values():
            if mark.through <= through.get(mark.polled_project, _FOREVER) - OVERLAP_SECONDS - MINUTE_SECONDS:
                self._close(mark)
        # One project can show another's jobs, so remember a job while any look back could reach it.
        oldest = min(through.values()) - settings.lookback_hours * 3600 - OVERLAP_SECONDS
        oldest = max(oldest, max(through.values()) - RETENTION_SECONDS)
        marks.jobs = {
            job_id: mark
            for job_id, mark in marks.jobs.items()
            if mark.open
            or mark.through >= min(oldest, marks.read_through[mark.polled_project] - OVERLAP_SECONDS)
        }
        marks.resumed = {job_id: end for job_id, end in marks.resumed.items() if end >= oldest}

    def _mark(self, project: str, trace: Trace) -> JobMark:
        job = trace.job
        mark = self._marks.jobs.setdefault(
            job.job_id, JobMark(job, project, job.region, trace.earlier_vcpu_seconds)
        )
        if through := self._marks.resumed.pop(job.job_id, 0):
            mark.through, mark.earlier_vcpu_seconds = max(mark.through, through), 0
        mark.polled_project, mark.region = project, trace.worker_region or mark.region
        mark.unmetered_gpus = trace.unmetered_gpus
        return mark

    def _post(self, mark: JobMark, minutes: Sequence[Minute]) -> None:
        model, factor = self._config.dataflow.model, self._prices.factor(mark.region)
        place = Place(DATAFLOW_NODE_PREFIX + mark.region, self._config.cluster, factor.grid_zone)
        name = self._names.of(mark.job)
        for minute in minutes:
            cpu_uj, gpu_uj = _uj(minute.watts(model) - minute.gpu_watts), _uj(minute.gpu_watts)
            idle_uj = min(_uj(minute.idle_watts(model)), cpu_uj)
            if cpu_uj or gpu_uj:
                joules = [0.0] * len(SLOTS)
                joules[slot("cpu", "idle")] = idle_uj / UJ_PER_JOULE
                joules[slot("cpu", "active")] = (cpu_uj - idle_uj) / UJ_PER_JOULE
                joules[slot("gpu", "active")] = gpu_uj / UJ_PER_JOULE
                epoch = self._epoch(mark, name, place, minute.start)
                post_row(self._journal, epoch, place.cluster, factor, (minute.start, minute.end), joules)
                self._count(DeviceKey(place.node, "cpu", "workers", "modelled"), cpu_uj, idle_uj)
                self._count(DeviceKey(place.node, "gpu", "gpus", "integrated"), gpu_uj, 0)
            mark.tally.add(minute, model, self._prices.at(mark.region, minute.end - MINUTE_SECONDS / 2).live)
            mark.through, mark.last = minute.end, minute

    def _epoch(self, mark: JobMark, name: JobName, place: Place, start: float) -> Epoch:
        """An epoch's labels never change, so a new team or region opens another."""
        if mark.open and (mark.open.name, mark.open.place) == (name, place):
            return self._journal.epochs[mark.open.epoch, place.node]
        self._close(mark)
        mark.open = OpenEpoch(os.urandom(8).hex(), name, place)
        return self._journal.open_epoch(mark.open.epoch, name, place, start)

    def _close(self, mark: JobMark) -> None:
        if mark.open:
            self._journal.epochs[mark.open.epoch, mark.open.place.node].ended = True
            mark.open = None

    def _count(self, counter: DeviceKey, energy_uj: int, idle_uj: int) -> None:
        if energy_uj:
            line = self._devices.get(counter) or DeviceEnergy(counter, 0, 0)
            self._devices[counter] = DeviceEnergy(counter, line.energy_uj + energy_uj, line.idle_uj + idle_uj)


def _due(mark: JobMark, trace: Trace, settled: int) -> list[Minute]:
    minutes = []
    for minute in trace.minutes:
        if minute.end > mark.through:
            # Billed, but with some or all workers missing: they may yet arrive.
            if (minute.fallback_vcpus or not minute.vcpus) and minute.end > settled - GRACE_SECONDS:
                break
            minutes.append(minute)
    return minutes


def _uj(watts: float) -> int:
    return round(watts * MINUTE_SECONDS * UJ_PER_JOULE)
