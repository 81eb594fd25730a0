"""Books each job's minutes exactly once: how far it has read is stored with the energy, in one commit."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct, field

from wattledger.accounting.books import Books
from wattledger.collector.dataflow.names import Names
from wattledger.collector.dataflow.prices import Prices
from wattledger.collector.dataflow.reader import DAY_SECONDS, RETENTION_SECONDS
from wattledger.collector.dataflow.usage import MINUTE_SECONDS, Job, Minute, Tally, Trace
from wattledger.config import Config
from wattledger.records import SLOTS, UJ_PER_JOULE, Counter, Place, Statement, slot

GRACE_SECONDS = 600
"""How much longer than the usual delay we wait for missing workers, before job-level figures stand in."""
OVERLAP_SECONDS = 900
"""Each poll reads this much again, for what came late. It must exceed the grace."""
NODE_PREFIX = "dataflow/"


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


class Marks(Struct):
    read_through: dict[str, int] = {}
    """By project."""
    read_from: dict[str, int] = {}
    """By project: where its first look back began. What came before may have been counted elsewhere."""
    jobs: dict[str, JobMark] = {}
    resumed: dict[str, int] = {}
    """By job: how far it was booked before the state was lost."""
    draft_since: int = 0
    """Set while these books may repeat what Prometheus has from a lost state."""


class Ledger:
    def __init__(self, books: Books, config: Config, prices: Prices) -> None:
        self.books, self._config, self._prices = books, config, prices
        self._names = Names(config)
        self.marks = msgspec.json.decode(books.marks, type=Marks) if books.marks else Marks()
        self._lookback_seconds = round(config.dataflow.lookback_hours * 60) * MINUTE_SECONDS
        # Books that were damaged have lost their marks, and looking back would count those hours twice.
        self._forgot = not self.marks.read_through and bool(books.statement.gap_seconds)

    def resume(self, project: str, booked: Mapping[str, int]) -> None:
        """Go on from what `booked` gave in an earlier life."""
        self.marks.read_through[project] = booked[""]
        self.marks.resumed |= {job_id: through for job_id, through in booked.items() if job_id}

    def booked(self, project: str) -> dict[str, int]:
        """How far the project is read, under "", and each job that the next poll could meet again."""
        if not (through := self.marks.read_through.get(project)):
            return {}
        jobs = self.marks.resumed | {
            job_id: mark.through for job_id, mark in self.marks.jobs.items() if mark.polled_project == project
        }
        return {"": through} | {job_id: end for job_id, end in jobs.items() if _in_reach(end, through)}

    def window(self, project: str, settled: int) -> tuple[int, int]:
        """What to read next, given that Google's data has settled up to `settled`."""
        if project in self.marks.read_through:
            through = min(self.marks.read_through[project], settled)
            first = min(self.marks.read_from.get(project, 0), through - MINUTE_SECONDS)
            start = max(through - OVERLAP_SECONDS, settled - RETENTION_SECONDS, first)
        elif self._forgot:
            start = settled - MINUTE_SECONDS
        else:
            start = settled - max(self._lookback_seconds, MINUTE_SECONDS)
        return start, min(settled, start + DAY_SECONDS)

    def book(self, project: str, traces: Sequence[Trace], start: int, end: int, settled: int) -> None:
        self.marks.read_from.setdefault(project, start)
        marks = [self._mark(project, trace) for trace in traces]
        due = [(mark, _due(mark, trace, settled)) for mark, trace in zip(marks, traces, strict=True)]
        self._prices.fetch(
            (mark.region, minutes[0].start, minutes[-1].end) for mark, minutes in due if minutes
        )
        for mark, minutes in due:
            self._post(mark, minutes)
        running = {trace.job.job_id for trace in traces if trace.minutes[-1].end >= end - MINUTE_SECONDS}
        for job_id, mark in self.marks.jobs.items():
            if mark.polled_project == project and job_id not in running:
                mark.last = None
        if (lost := end - DAY_SECONDS - self.marks.read_through.get(project, end)) > 0:
            self.books.post_gap("past_retention", lost)
        self.marks.read_through[project] = max(end, self.marks.read_through.get(project, 0))

    def commit(self, scraped_seconds: float) -> Statement:
        marks, projects = self.marks, self._config.dataflow.projects
        through = {project: end for project, end in marks.read_through.items() if project in projects}
        # One project can show another's jobs, so remember a job while any look-back could reach it.
        oldest = min(through.values(), default=0) - self._lookback_seconds - OVERLAP_SECONDS
        oldest = max(oldest, max(through.values(), default=0) - RETENTION_SECONDS)
        marks.jobs = {
            job_id: mark
            for job_id, mark in marks.jobs.items()
            if mark.through >= min(oldest, marks.read_through.get(mark.polled_project, 0) - OVERLAP_SECONDS)
        }
        marks.resumed = {job_id: end for job_id, end in marks.resumed.items() if end >= oldest}
        live = {
            job_id
            for job_id, mark in marks.jobs.items()
            if mark.polled_project in through and _in_reach(mark.through, through[mark.polled_project])
        }
        return self.books.commit(live, scraped_seconds, marks)

    def _mark(self, project: str, trace: Trace) -> JobMark:
        job = trace.job
        mark = self.marks.jobs.setdefault(
            job.job_id, JobMark(job, project, job.region, trace.earlier_vcpu_seconds)
        )
        if through := self.marks.resumed.pop(job.job_id, 0):
            mark.through, mark.earlier_vcpu_seconds = max(mark.through, through), 0
        mark.polled_project, mark.region = project, trace.worker_region or mark.region
        mark.unmetered_gpus = trace.unmetered_gpus
        return mark

    def _post(self, mark: JobMark, minutes: Sequence[Minute]) -> None:
        model, cluster, tariff = (
            self._config.dataflow.model,
            self._config.cluster,
            self._prices.tariff(mark.region),
        )
        node, name = NODE_PREFIX + mark.region, self._names.of(mark.job)
        place = Place(node, cluster, tariff.grid_zone)
        workers, gpus = (
            Counter(node, "cpu", "workers", "modelled"),
            Counter(node, "gpu", "gpus", "integrated"),
        )
        for minute in minutes:
            price = self._prices.at(mark.region, minute.end - MINUTE_SECONDS / 2)
            cpu_uj, gpu_uj = _uj(minute.watts(model) - minute.gpu_watts), _uj(minute.gpu_watts)
            idle_uj = min(_uj(minute.idle_watts(model)), cpu_uj)
            row = [0] * len(SLOTS)
            row[slot("cpu", "idle")], row[slot("cpu", "active")] = idle_uj, cpu_uj - idle_uj
            row[slot("gpu", "active")] = gpu_uj
            # With PUE in the stored sum, a change of PUE cannot reprice the past.
            grams_per_kwh = price.grams_per_kwh * tariff.pue
            self.books.post(
                mark.job.job_id, name, place, row, (minute.start, minute.end), True, grams_per_kwh
            )
            self.books.post_device(workers, cpu_uj, idle_uj)
            if gpu_uj:
                self.books.post_device(gpus, gpu_uj, 0)
            mark.tally.add(minute, model, price.live)
            mark.through, mark.last = minute.end, minute


def _in_reach(job_through: int, project_through: int) -> bool:
    return job_through > project_through - OVERLAP_SECONDS - MINUTE_SECONDS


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
