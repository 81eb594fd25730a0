"""Measures each device's idle power while the machine does nothing."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from wattledger import units
from wattledger.accounting.deltas import Checkpoints
from wattledger.accounting.idle import Baselines, is_quiet, read_calibration, write_calibration
from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.host import Host, busy_between
from wattledger.meters import Meter, open_meters
from wattledger.records import UJ_PER_JOULE, Device

SETTLE_SECONDS = 15.0
_STEP_SECONDS = 2.0


class _QuietEnergy(Struct):
    energy_uj: int = 0
    seconds: float = 0.0


def _quiet_watts(meter: Meter, host: Host, seconds: float) -> dict[Device, float | None]:
    """Returns each device's mean power while it was quiet, or None if it was busy most of the time."""
    steps = max(1, round(seconds / _STEP_SECONDS))
    quiet: dict[Device, _QuietEnergy] = defaultdict(_QuietEnergy)
    checkpoints, total_us = Checkpoints(), host.cpu_busy_us()
    checkpoints.advance(meter.read())
    for _ in range(steps):
        time.sleep(seconds / steps)
        intervals = checkpoints.advance(meter.read())
        before_us, total_us = total_us, host.cpu_busy_us()
        busy_us = busy_between(before_us, total_us)
        for interval in intervals:
            total = quiet[interval.device]
            if not interval.gap and is_quiet(interval.device, interval.use, busy_us, interval.seconds):
                total.energy_uj += interval.energy_uj
                total.seconds += interval.seconds
    return {
        device: total.energy_uj / UJ_PER_JOULE / total.seconds if total.seconds >= seconds / 2 else None
        for device, total in quiet.items()
        if device.has_measured_idle
    }


def _verdict(watts: float | None, configured: bool) -> str:
    if not watts:
        return f"{'busy' if watts is None else 'its counter stands still'}, so not calibrated"
    return units.watts(watts) + (", but the config's `idle` comes first" if configured else "")


def calibrate(
    config: Config, host: Host, state_dir: Path, seconds: float, say: Callable[[str], None]
) -> None:
    with closing(open_meters(host, config.meters)) as meter:
        meter.settle(SETTLE_SECONDS)
        if not any(reading.device.has_measured_idle for reading in meter.read()):
            raise UserError(
                "nothing to calibrate: no GPU or RAPL meter can be read here. See `wattledger doctor`."
            )
        say(f"Measuring for {units.duration(seconds)}. Leave the machine idle.")
        found = _quiet_watts(meter, host, seconds)
    baselines = Baselines(config.idle)
    for device, watts in found.items():
        say(f"  {device.name:<42}{_verdict(watts, baselines.of(device).method == 'configured')}")
    measured = {device.name: round(watts, 3) for device, watts in found.items() if watts}
    if measured:
        try:
            earlier = read_calibration(state_dir)
        except UserError:
            earlier = {}  # calibrating again is the remedy for a damaged file
        write_calibration(state_dir, earlier | measured)
        say(f"Saved in {state_dir}. An exporter with that state uses it from its next tick.")
    if None in found.values():
        raise UserError("some devices were in use. Stop their jobs and calibrate again.")
    if len(measured) < len(found):
        raise UserError("some counters did not move. Under a hypervisor, or with RAPL off, they never do.")
