"""One tick: from the meters and the jobs to stored books."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Struct

from wattledger.accounting.attribution import DeviceInterval, Unwatched, attribute
from wattledger.accounting.checkpoints import Checkpoint, Checkpoints
from wattledger.accounting.energy_store import EnergyStore
from wattledger.accounting.idle import Baselines, is_quiet, read_calibration
from wattledger.accounting.platform import PlatformRemainder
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


class _BootState(Struct):
    """How far each counter had been read. All of them start again with the machine."""

    boot_id: str
    at: Instant
    busy_us: dict[int, int]
    meters: list[Checkpoint] = []
    jobs: dict[str, int] | None = None
    platform_debt_uj: int = 0
    boot_time: float | None = None
    """The wall clock less the uptime. It changes only when the wall clock is stepped."""


class _NodeState(Struct):
    """Stored in the same transaction as the books, so that after a crash no joule is missed or read twice."""

    boot: _BootState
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
        self._store = EnergyStore(state_dir / "node.db", _machine(name, host), config.max_jobs, host.clock)

        fresh = _BootState(host.boot_id, host.clock.now(), host.cpu_busy_us())
        marks = _NodeState(fresh)
        if self._store.checkpoints:
            with suppress(msgspec.DecodeError):  # without marks, we only take new baselines
                marks = msgspec.json.decode(self._store.checkpoints, type=_NodeState)
        if marks.boot.boot_id != host.boot_id:
            self._store.add_gap("reboot", fresh.at.awake)
            marks.boot = fresh
        self._boot = marks.boot
        self._checkpoints = Checkpoints(marks.boot.meters)
        self._factors = marks.factors | {self._factor.grid_zone: self._factor}
        self._baselines = Baselines(config.idle, learned=marks.learned_watts)
        self._remainder = PlatformRemainder(marks.boot.platform_debt_uj)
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
        intervals = self._remainder.net(self._intervals(readings, busy_us, seconds, jobs, owners))
        self._last_uses = uses
        allocation = attribute(intervals, jobs, owners, busy_us)
        devices = [
            DeviceView(s, allocation.idle_uj[s.device], self._baselines.of(s.device)) for s in intervals
        ]
        for view in devices:
            device = view.interval.device
            counter = DeviceKey(self.place.node, device.component, device.name, device.method)
            self._store.add_device_energy(counter, view.interval.energy_uj, view.idle_uj)
        energy = self._add_job_energy(jobs, allocation.by_job, seconds, boot_time + now.uptime)

        meter_marks = self._checkpoints.all()
        self._boot = _BootState(
            self._host.boot_id,
            now,
            busy_total_us,
            meter_marks,
            self.tracker.marks(),
            self._remainder.debt_uj,
            boot_time,
        )
        marks = _NodeState(self._boot, self._baselines.learned, self._factors)
        snapshot = self._store.commit(energy, scraped_seconds, marks, last)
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
            holds=self._reservations.update(intervals, jobs, owners, now.awake),
            health=[*self.meter.health(), *self.tracker.health(), self._store.health, calibration, cpus],
            rejected=self.meter.rejected() | {"counters": self._rejected},
        )

    def close(self) -> None:
        self.tracker.close()
        self.meter.close()
        self._store.close()

    def _follow_wall_clock(self) -> float:
        """Moves the stored times along with any step of the wall clock, and returns the boot time."""
        boot_time = self._host.clock.unix() - self._host.clock.now().uptime
        if self._boot.boot_time is None:
            return boot_time
        if abs(step := boot_time - self._boot.boot_time) < _LEAST_CLOCK_STEP_SECONDS:
            return self._boot.boot_time
        self._store.shift_times(step)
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

    def _intervals(
        self,
        readings: list[Reading],
        busy_us: dict[int, int],
        seconds: float,
        jobs: list[JobUse],
        owners: dict[int, str],
    ) -> list[DeviceInterval]:
        intervals, ages = [], None
        # Longer than this, a interval covers a restart or an outage, of which the present tells little.
        watched_seconds, self._watching = 2 * seconds if self._watching else 0, True
        for reading, delta in zip(readings, self._checkpoints.advance(readings), strict=True):
            device = reading.device
            self._rejected += delta.gap == "jump"
            unwatched = None
            if delta.seconds > watched_seconds:
                if ages is None:
                    holders = (job.key for job in jobs if job.gpus or job.reserved_cpus)
                    ages = self.tracker.ages({*holders, *owners.values()})
                unwatched = Unwatched(ages, gpu_limit_watts(device))
            elif not delta.gap:
                quiet = is_quiet(device, reading.use, busy_us, seconds)
                self._baselines.observe(device, delta.energy_uj, delta.seconds, quiet)
            # A platform meter that missed this time must not run up a debt to the parts that did not.
            if not (device.whole_server and (delta.gap or not delta.seconds)):
                idle_watts, last_use = self._baselines.of(device).watts, self._last_uses.get(device.name)
                intervals.append(
                    DeviceInterval(
                        device, delta.energy_uj, delta.seconds, idle_watts, reading.use, unwatched, last_use
                    )
                )
        for reason, gap_seconds in self._checkpoints.gap_seconds.items():
            self._store.add_gap(reason, gap_seconds)
        return intervals

    def _add_job_energy(
        self, jobs: list[JobUse], by_job: dict[str, list[int]], seconds: float, now: float
    ) -> dict[str, list[int]]:
        """Returns each live key's row."""
        rows = {}
        for job in jobs:
            row = rows[job.key] = by_job.pop(job.key, [])
            end = now - job.ended_seconds_ago
            self._store.add_job_energy(
                job.key, job.name, self.place, row, (end - seconds * job.presence, end), job.named
            )
        for share, (key, name) in self._own.items():
            row = rows[key] = by_job.pop(share, [])
            self._store.add_job_energy(key, name, self.place, row, (now - seconds, now))
        for row in by_job.values():  # a GPU process whose job began after the jobs were sampled
            self._store.add_job_energy(*self._own[SYSTEM], self.place, row, (now - seconds, now))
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
