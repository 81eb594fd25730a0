"""One tick: from the meters and the jobs to stored books."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Struct

from wattledger.accounting.attribution import Span, Unwatched, attribute
from wattledger.accounting.energy_store import EnergyStore
from wattledger.accounting.idle import Baselines, is_quiet, read_calibration
from wattledger.accounting.marks import Mark, Marks
from wattledger.accounting.platform import Excess
from wattledger.accounting.weights import IDLE, SYSTEM
from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.grid import site_factor
from wattledger.host import Host, busy_between
from wattledger.meters import Meter
from wattledger.meters.base import gpu_limit_watts
from wattledger.node.reservations import Reservations
from wattledger.node.view import DeviceView, View
from wattledger.records import (
    DeviceKey,
    EmissionFactor,
    GpuUse,
    Health,
    Instant,
    JobName,
    JobUse,
    Place,
    Reading,
)

# The two clocks are read one after the other, so they always differ a little.
_LEAST_CLOCK_STEP_SECONDS = 0.5


class Tracker(Protocol):
    def sample(self) -> list[JobUse]: ...
    def owners(self, pids: Iterable[int]) -> dict[int, str]: ...
    def ages(self, keys: Iterable[str]) -> dict[str, float]: ...
    def marks(self) -> dict[str, int]: ...
    def health(self) -> list[Health]: ...
    def close(self) -> None: ...


class _BootMarks(Struct):
    """How far each counter had been read. All of them start again with the machine."""

    boot_id: str
    at: Instant
    busy_us: dict[int, int]
    meters: list[Mark] = []
    jobs: dict[str, int] | None = None
    platform_debt_uj: int = 0
    boot_time: float | None = None
    """The wall clock less the uptime. It changes only when the wall clock is stepped."""


class _Stored(Struct):
    """Stored in the same transaction as the books, so that after a crash no joule is missed or read twice."""

    boot: _BootMarks
    learned_watts: dict[str, list[float]] = {}
    factors: dict[str, EmissionFactor] = msgspec.field(default={}, name="tariffs")


class Node:
    def __init__(
        self,
        config: Config,
        host: Host,
        name: str,
        state_dir: Path,
        open_meter: Callable[[], Meter],
        open_tracker: Callable[[dict[str, int] | None], Tracker],
    ) -> None:
        self._host = host
        self._state_dir = state_dir
        self._factor = site_factor(config)
        self.place = Place(name, config.cluster, self._factor.grid_zone)
        self._books = EnergyStore(state_dir / "node.db", _machine(name, host), config.max_jobs, host.clock)

        fresh = _BootMarks(host.boot_id, host.clock.now(), host.cpu_busy_us())
        marks = _Stored(fresh)
        if self._books.marks:
            with suppress(msgspec.DecodeError):  # without marks, we only take new baselines
                marks = msgspec.json.decode(self._books.marks, type=_Stored)
        if marks.boot.boot_id != host.boot_id:
            self._books.post_gap("reboot", fresh.at.awake)
            marks.boot = fresh
        self._boot = marks.boot
        self._meter_marks = Marks(marks.boot.meters)
        self._factors = marks.factors | {self._factor.grid_zone: self._factor}
        self._baselines = Baselines(config.idle, learned=marks.learned_watts)
        self._excess = Excess(marks.boot.platform_debt_uj)
        self._reservations = Reservations()
        self._rejected = 0
        self._watching = False
        self._last_uses: dict[str, GpuUse] = {}
        # New epochs at each boot, since a disk may have been restored from a snapshot in between.
        self._own = {
            share: (f"{share}/{host.boot_id}", JobName("node", f"{name}/{share}", share))
            for share in (IDLE, SYSTEM)
        }
        self.meter = open_meter()
        self.tracker = open_tracker(marks.boot.jobs)

    def tick(self, scraped_seconds: float = 0.0, last: bool = False) -> View:
        calibration = self._recalibrate()
        readings = self.meter.read()
        jobs = self.tracker.sample()
        now, busy_total_us = self._host.clock.now(), self._host.cpu_busy_us()
        seconds = now.awake - self._boot.at.awake
        boot_time = self._follow_wall_clock()
        busy_us = busy_between(self._boot.busy_us, busy_total_us)

        uses = {reading.device.name: reading.use for reading in readings if reading.use}
        recent = (*uses.values(), *self._last_uses.values())
        owners = self.tracker.owners({pid for use in recent for pid in use.all_pids()})
        spans = self._excess.net(self._spans(readings, busy_us, seconds, jobs, owners))
        self._last_uses = uses
        allocation = attribute(spans, jobs, owners, busy_us)
        devices = [DeviceView(s, allocation.idle_uj[s.device], self._baselines.of(s.device)) for s in spans]
        for view in devices:
            device = view.span.device
            counter = DeviceKey(self.place.node, device.component, device.name, device.method)
            self._books.post_device(counter, view.span.energy_uj, view.idle_uj)
        energy = self._post_jobs(jobs, allocation.by_job, seconds, boot_time + now.uptime)

        meter_marks = self._meter_marks.all()
        self._boot = _BootMarks(
            self._host.boot_id,
            now,
            busy_total_us,
            meter_marks,
            self.tracker.marks(),
            self._excess.debt_uj,
            boot_time,
        )
        marks = _Stored(self._boot, self._baselines.learned, self._factors)
        snapshot = self._books.commit(energy, scraped_seconds, marks, last)
        cpus = self._cpu_health(bool(busy_total_us))
        zones = {line.place.grid_zone for line in snapshot.jobs} | {self.place.grid_zone}
        return View(
            place=self.place,
            factor=self._factor,
            factors=[known for zone, known in self._factors.items() if zone in zones],
            snapshot=snapshot,
            devices=devices,
            seconds=seconds,
            busy_us=sum(busy_us.values()),
            job_energy_uj=energy,
            holds=self._reservations.update(spans, jobs, owners, now.awake),
            health=[*self.meter.health(), *self.tracker.health(), self._books.health, calibration, cpus],
            rejected=self.meter.rejected() | {"counters": self._rejected},
        )

    def close(self) -> None:
        self.tracker.close()
        self.meter.close()
        self._books.close()

    def _follow_wall_clock(self) -> float:
        """Moves the stored times along with any step of the wall clock, and returns the boot time."""
        boot_time = self._host.clock.unix() - self._host.clock.now().uptime
        if self._boot.boot_time is None:
            return boot_time
        if abs(step := boot_time - self._boot.boot_time) < _LEAST_CLOCK_STEP_SECONDS:
            return self._boot.boot_time
        self._books.shift_times(step)
        return boot_time

    def _cpu_health(self, readable: bool) -> Health:
        if readable:
            return Health("procfs", "absent")  # which keeps it off the page and out of the metrics
        detail = f"{self._host.procfs}/stat lists no CPU, so jobs are charged for work outside them too"
        return Health("procfs", "down", detail, "Check --path.procfs, and unset ProcSubset=pid.")

    def _recalibrate(self) -> Health:
        try:
            self._baselines.calibrated = read_calibration(self._state_dir)
        except UserError as error:
            return Health("calibration", "down", str(error), "Run `wattledger calibrate` again.")
        return Health("calibration", "up" if self._baselines.calibrated else "absent")

    def _spans(
        self,
        readings: list[Reading],
        busy_us: dict[int, int],
        seconds: float,
        jobs: list[JobUse],
        owners: dict[int, str],
    ) -> list[Span]:
        spans, ages = [], None
        # Longer than this, a span covers a restart or an outage, of which the present tells little.
        watched_seconds, self._watching = 2 * seconds if self._watching else 0, True
        for reading, grown in zip(readings, self._meter_marks.advance(readings), strict=True):
            device = reading.device
            self._rejected += grown.gap == "jump"
            unwatched = None
            if grown.seconds > watched_seconds:
                if ages is None:
                    holders = (job.key for job in jobs if job.gpus or job.reserved_cpus)
                    ages = self.tracker.ages({*holders, *owners.values()})
                unwatched = Unwatched(ages, gpu_limit_watts(device))
            elif not grown.gap:
                quiet = is_quiet(device, reading.use, busy_us, seconds)
                self._baselines.observe(device, grown.energy_uj, grown.seconds, quiet)
            # A platform meter that missed this time must not run up a debt to the parts that did not.
            if not (device.whole_server and (grown.gap or not grown.seconds)):
                idle_watts, last_use = self._baselines.of(device).watts, self._last_uses.get(device.name)
                spans.append(
                    Span(device, grown.energy_uj, grown.seconds, idle_watts, reading.use, unwatched, last_use)
                )
        for reason, gap_seconds in self._meter_marks.gap_seconds.items():
            self._books.post_gap(reason, gap_seconds)
        return spans

    def _post_jobs(
        self, jobs: list[JobUse], by_job: dict[str, list[int]], seconds: float, now: float
    ) -> dict[str, list[int]]:
        """Returns each live key's row."""
        rows = {}
        for job in jobs:
            row = rows[job.key] = by_job.pop(job.key, [])
            end = now - job.ended_seconds_ago
            self._books.post(
                job.key, job.name, self.place, row, (end - seconds * job.presence, end), job.named
            )
        for share, (key, name) in self._own.items():
            row = rows[key] = by_job.pop(share, [])
            self._books.post(key, name, self.place, row, (now - seconds, now))
        for row in by_job.values():  # a GPU process whose job began after the jobs were sampled
            self._books.post(*self._own[SYSTEM], self.place, row, (now - seconds, now))
        return rows


def _machine(node_name: str, host: Host) -> dict[str, str]:
    facts = {"node": node_name}
    for fact, path in (
        ("machine_id", "/etc/machine-id"),
        ("board", host.sysfs / "class/dmi/id/product_uuid"),
    ):
        with suppress(OSError):
            if value := Path(path).read_text().strip():
                facts[fact] = value
    return facts
