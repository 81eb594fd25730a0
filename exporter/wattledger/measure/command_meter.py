"""A command's share of this machine's energy, by the exporter's rules but with no exporter."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from wattledger.accounting.attribution import DeviceInterval, attribute
from wattledger.accounting.checkpoints import Checkpoints
from wattledger.accounting.idle import Baselines, read_calibration
from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.grid import site_factor
from wattledger.host import Host, busy_between
from wattledger.measure.cumulative import resolution_seconds
from wattledger.meters.combined import CombinedMeter
from wattledger.meters.sources import COMPONENTS
from wattledger.records import Device, JobName, JobUse, Reading
from wattledger.runs import Figures

DRIVER_SECONDS = 30
_KEY = "command"


class CommandMeter:
    def __init__(
        self, config: Config, host: Host, state_dir: Path, is_ours: Callable[[int], bool | None]
    ) -> None:
        self._is_ours = is_ours
        self._host = host
        self._figures = Figures(site_factor(config))
        self.notes: dict[str, None] = {}
        self._baselines = Baselines(config.idle)
        try:
            self._baselines.calibrated = read_calibration(state_dir)
        except UserError as error:
            self.notes[f"Idle power is not calibrated: {error}"] = None
        self._meter = CombinedMeter(host.clock, [source(host, config.meters) for source in COMPONENTS])
        self._meter.settle(DRIVER_SECONDS)
        self._checkpoints = Checkpoints()
        self._last: dict[Device, Reading] = {}
        self._sums: dict[Device, DeviceInterval] = {}
        self._ours: dict[int, bool] = {}

    def begin(self) -> None:
        self.tick()
        self._busy_us = self._host.cpu_busy_us()

    def tick(self) -> None:
        """A GPU is split as it goes. The CPU waits for the end, when the command's time is known for free."""
        readings = self._meter.read()
        for reading, delta in zip(readings, self._checkpoints.advance(readings), strict=True):
            device = reading.device
            before, self._last[device] = self._last.get(device), reading
            if not before:
                continue
            interval = DeviceInterval(
                device, delta.energy_uj, delta.seconds, self._baselines.of(device).watts, reading.use
            )
            if reading.use:
                self._book([replace(interval, last_use=before.use)], 0, {})
            elif total := self._sums.get(device):
                energy_uj, seconds = total.energy_uj + interval.energy_uj, total.seconds + interval.seconds
                self._sums[device] = replace(interval, energy_uj=energy_uj, seconds=seconds)
            else:
                self._sums[device] = interval
        for reason in self._checkpoints.gap_seconds:
            self.notes[f"Some energy is missing ({reason})."] = None
        for health in self._meter.health():
            if health.state == "down":
                self.notes[f"{health.source}: {health.detail}. {health.remedy}"] = None

    def end(self, cpu_us: int, seconds: float) -> Figures:
        self.tick()
        busy_us = busy_between(self._busy_us, self._host.cpu_busy_us())
        self._book(list(self._sums.values()), cpu_us, busy_us)
        self._meter.close()
        if any(seconds < resolution_seconds(device) for device in self._last):
            self.notes[
                "The command was too short for some counters; `wattledger bench` averages many runs."
            ] = None
        return replace(self._figures, seconds=seconds, busy_us=sum(busy_us.values()))

    def _book(self, intervals: list[DeviceInterval], cpu_us: int, busy_us: dict[int, int]) -> None:
        pids = {
            pid
            for interval in intervals
            for use in (interval.use, interval.last_use)
            if use
            for pid in use.all_pids()
        }
        self._ours |= {pid: ours for pid in pids if (ours := self._is_ours(pid)) is not None}
        owners = {pid: _KEY for pid in pids if self._ours.get(pid)}
        job = JobUse(_KEY, JobName("process", _KEY, _KEY), cpu_us=cpu_us)
        allocation = attribute(intervals, [job], owners, busy_us)
        for interval in intervals:
            self._figures.add_device(interval.device, interval.energy_uj, allocation.idle_uj[interval.device])
        self._figures.add_command(allocation.by_job.get(_KEY, []))
