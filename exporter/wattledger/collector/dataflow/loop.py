"""The collector's Dataflow loop: polls each project, and publishes the books."""

import heapq
import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from wattledger import units
from wattledger.accounting.books import Books
from wattledger.collector import metrics
from wattledger.collector.dataflow.ledger import NODE_PREFIX, JobMark, Ledger
from wattledger.collector.dataflow.monitoring import Monitoring, MonitoringError
from wattledger.collector.dataflow.prices import Prices
from wattledger.collector.dataflow.reader import read_traces
from wattledger.collector.dataflow.resume import Resumer
from wattledger.collector.dataflow.usage import MINUTE_SECONDS, Minute
from wattledger.collector.loop import Context, Loop, Step
from wattledger.records import UJ_PER_KWH, Health, JobLine, Statement, Tariff
from wattledger.serve import page
from wattledger.serve.exposition import Family, Metric, Sample, labels
from wattledger.serve.metrics import BookFamilies, job_labels, tariff_families

FIRST_RETRY_SECONDS = 5
MAX_RETRY_SECONDS = 900
_TICK_SECONDS = 30
_DRAFT_TICK_SECONDS = 5
_DRAFT = "Prometheus gets these jobs once it has said which it holds, or has proved to be out of reach."
_JOBS_ON_PAGE = 50


def loops(context: Context) -> list[Loop]:
    settings = context.config.dataflow
    return [DataflowLoop(context, Monitoring(settings.endpoint))] if settings.projects else []


class _Project(Struct):
    due: float = 0.0
    retry_seconds: float = FIRST_RETRY_SECONDS
    series_read: int = 0
    health: Health | None = None


class DataflowLoop:
    name = "dataflow"

    def __init__(self, context: Context, monitoring: Monitoring) -> None:
        self._context, self._config, self._monitoring = context, context.config, monitoring
        self._projects = {project: _Project() for project in self._config.dataflow.projects}
        self._prices = Prices(self._config, context.feeds, time.sleep)
        self._book_families = BookFamilies("", self._config.cluster)
        self._ledger: Ledger | None = None
        self._scraped_seconds = 0.0

    def step(self) -> Step:
        """Polls one project at most, so that each is published before the next is waited for."""
        context, clock = self._context, self._context.clock
        if not self._ledger:
            self._ledger = self._open()
            self._scraped_seconds = context.scraped_seconds()
            return self._shown(self._ledger, self._ledger.books.statement)
        was_draft = self._ledger.marks.draft_since
        found = self._resumer.look_up(self._ledger.marks)
        if found and was_draft:
            self._discard(self._ledger)
            self._ledger = self._open()
        for project, booked in found.items():
            self._ledger.resume(project, booked)
        project, state = min(self._projects.items(), key=lambda item: item[1].due)
        if state.due <= clock.now().uptime:
            self._poll(self._ledger, project, state)
        before, self._scraped_seconds = self._scraped_seconds, context.scraped_seconds()
        return self._shown(
            self._ledger, self._ledger.commit(0 if was_draft else self._scraped_seconds - before)
        )

    def close(self) -> None:
        self._monitoring.close()
        if self._ledger:
            self._ledger.books.close()

    def _open(self) -> Ledger:
        self._resumer = Resumer(self._context)
        books = Books(self._context.state_dir / "dataflow.db", {}, self._config.max_jobs, self._context.clock)
        return Ledger(books, self._config, self._prices)

    def _discard(self, draft: Ledger) -> None:
        self._ledger = None
        draft.books.close()
        # The lock file first: with it left behind, the missing database would pass for damage.
        for name in ("dataflow.lock", "dataflow.db-wal", "dataflow.db"):
            (self._context.state_dir / name).unlink(missing_ok=True)
        for state in self._projects.values():
            state.due = 0

    def _poll(self, ledger: Ledger, project: str, state: _Project) -> None:
        settings, clock, source = self._config.dataflow, self._context.clock, f"dataflow/{project}"
        settled = int(clock.unix() - settings.delay_seconds) // MINUTE_SECONDS * MINUTE_SECONDS
        start, end = ledger.window(project, settled)
        read_before, pause = self._monitoring.series_read, state.retry_seconds
        state.retry_seconds = min(2 * pause, MAX_RETRY_SECONDS)
        try:
            ledger.book(project, read_traces(self._monitoring, project, start, end), start, end, settled)
            state.health, state.retry_seconds = Health(source, "up", "Cloud Monitoring"), FIRST_RETRY_SECONDS
            pause = settings.poll_seconds if end == settled else 0
        except MonitoringError as error:
            state.health = Health(source, "down", error.detail, error.remedy)
        finally:
            state.series_read += self._monitoring.series_read - read_before
            state.due = clock.now().uptime + pause

    def _shown(self, ledger: Ledger, statement: Statement) -> Step:
        config, clock = self._config, self._context.clock
        tariffs = {
            node: self._prices.tariff(node.removeprefix(NODE_PREFIX))
            for node in {line.counter.node for line in statement.devices}
        }
        jobs = tuple(
            replace(line, mean_grams_per_kwh=(line.mean_grams_per_kwh or 0) / tariffs[line.place.node].pue)
            for line in statement.jobs
        )
        families = [
            *(
                (metric, list(samples))
                for metric, samples in self._book_families(replace(statement, jobs=jobs))
            ),
            *tariff_families(list(tariffs.items()), config.cluster, config.price),
            *self._gauges(ledger, jobs),
        ]
        pause = min(state.due for state in self._projects.values()) - clock.now().uptime
        draft = bool(ledger.marks.draft_since)
        pause = max(0, min(pause, self._context.interval, _DRAFT_TICK_SECONDS if draft else _TICK_SECONDS))
        sections = [self._section(ledger, jobs, tariffs), *[page.notice(_DRAFT)] * draft]
        return Step(pause, families, list(self._health(ledger)), sections, draft)

    def _gauges(self, ledger: Ledger, jobs: tuple[JobLine, ...]) -> list[Family]:
        samples: dict[Metric, list[Sample]] = defaultdict(list)
        now = self._context.clock.unix()
        for project, state in self._projects.items():
            samples[metrics.DATAFLOW_SERIES].append((labels(project=project), state.series_read))
            if through := ledger.marks.read_through.get(project):
                samples[metrics.DATAFLOW_LAG].append((labels(project=project), round(now - through)))
            if ledger.books.health.state == "up":  # or the counters on show are behind the marks
                samples[metrics.DATAFLOW_BOOKED] += (
                    (labels(project=project, job_id=job_id), moment)
                    for job_id, moment in ledger.booked(project).items()
                )
        # After a change of team a job has two epochs, and only the later one speaks for it.
        for line in {line.key: line for line in sorted(jobs, key=lambda line: not line.finished)}.values():
            if mark := ledger.marks.jobs.get(line.key):
                ours = job_labels(line.name, line.place)
                for metric, value in self._job_gauges(mark).items():
                    if value is not None:
                        samples[metric].append((ours, round(value, 6)))
        return list(samples.items())

    def _job_gauges(self, mark: JobMark) -> dict[Metric, float | None]:
        last = mark.last or Minute(0)
        return {
            metrics.DATAFLOW_WORKERS: last.workers,
            metrics.DATAFLOW_VCPUS: last.vcpus,
            metrics.DATAFLOW_UTILISATION: last.utilisation if last.vcpus else None,
            metrics.DATAFLOW_POWER: last.watts(self._config.dataflow.model),
            metrics.DATAFLOW_COVERAGE: mark.tally.coverage,
            metrics.DATAFLOW_FALLBACK: mark.tally.fallback_ratio,
            metrics.DATAFLOW_LIVE: mark.tally.live_ratio,
            metrics.DATAFLOW_EARLIER: mark.earlier_vcpu_seconds or None,
        }

    def _health(self, ledger: Ledger) -> Iterator[Health]:
        yield replace(ledger.books.health, source="dataflow-books")
        yield from (state.health for state in self._projects.values() if state.health)
        if blind := [
            job_id for job_id, mark in ledger.marks.jobs.items() if mark.last and mark.unmetered_gpus
        ]:
            detail = f"job {blind[0]} has GPUs that report no power, so their energy is missing"
            yield Health(
                "dataflow-gpus", "down", detail, "Request them through Dataflow's worker_accelerator."
            )

    def _section(self, ledger: Ledger, jobs: tuple[JobLine, ...], tariffs: dict[str, Tariff]) -> page.Html:
        rows = []
        for line in heapq.nlargest(_JOBS_ON_PAGE, jobs, key=lambda line: sum(line.energy_uj)):
            mark, kwh = ledger.marks.jobs.get(line.key), sum(line.energy_uj) / UJ_PER_KWH
            last, coverage = (mark.last, mark.tally.coverage) if mark else (None, None)
            grams = kwh * tariffs[line.place.node].pue * (line.mean_grams_per_kwh or 0)
            rows.append(
                (
                    page.noted(line.name.job_name, line.name.job_id),
                    line.name.team,
                    page.noted(line.place.node.removeprefix(NODE_PREFIX), line.place.grid_zone),
                    f"{last.workers:,.0f}" if last else "ended",
                    "" if coverage is None else f"{coverage:.0%}",
                    units.kwh(kwh),
                    units.grams(grams),
                )
            )
        headers = ("Job", "Team", "Region", ">Workers", ">Coverage", ">Energy", ">CO2e")
        note = f"The largest {len(rows)} of {len(jobs)}. Energy is modelled ({self._config.dataflow.model})."
        return page.table("Dataflow jobs", headers, rows, note)
