"""Splits one tick's joules among jobs. Pure functions: no files, no clock."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from operator import sub
from typing import TypeVar

from msgspec import Struct

from wattledger.accounting.weights import IDLE, SYSTEM, Weights, cpu_weights, gpu_weights, scaled
from wattledger.records import SLOTS, UJ_PER_JOULE, Device, GpuUse, JobUse, slot

K = TypeVar("K")


class Unwatched(Struct, frozen=True):
    """For an interval that covers time in which no tick ran."""

    ages: Mapping[str, float]
    """In seconds, by job key."""
    limit_watts: float
    """The most that a GPU draws."""


class DeviceInterval(Struct, frozen=True):
    """What one device used since its last reading."""

    device: Device
    energy_uj: int
    seconds: float
    idle_watts: float
    use: GpuUse | None = None
    unwatched: Unwatched | None = None
    last_use: GpuUse | None = None
    """As of the reading before."""


class Allocation(Struct, frozen=True):
    by_job: dict[str, list[int]]
    """Microjoules by `SLOTS`, under each job's key and under `IDLE` and `SYSTEM`."""
    idle_uj: dict[Device, int]


def apportion(total: int, weights: Mapping[K, float]) -> Iterable[tuple[K, int]]:
    """Whole parts that add up to `total` exactly. The weights must have a positive sum."""
    running = list(accumulate(weights.values()))
    whole = running[-1]
    # Rounding the running sum, and not each part, hands out the remainders.
    bounds = [int(total * (upto / whole)) if upto < whole else total for upto in running]
    return zip(weights, map(sub, bounds, [0, *bounds]), strict=True)


def attribute(
    intervals: Sequence[DeviceInterval],
    jobs: Sequence[JobUse],
    owners: Mapping[int, str],
    busy_us: Mapping[int, int],
) -> Allocation:
    """`owners` gives the job key of each GPU process; `busy_us`, each logical CPU's work in the tick."""
    by_job: dict[str, list[int]] = defaultdict(lambda: [0] * len(SLOTS))
    idle_uj = {}
    holders = [job for job in jobs if job.gpus]
    sockets: dict[frozenset[int], Weights] = {}

    for interval in intervals:
        device = interval.device
        if device.component == "other":
            continue
        if device.component == "gpu":
            weights = gpu_weights(device, interval.use, interval.last_use, holders, owners)
        elif (known := sockets.get(device.cpus)) is not None:
            weights = known
        else:
            weights = sockets[device.cpus] = cpu_weights(device.cpus, jobs, busy_us)
        idle = idle_uj[device] = min(
            interval.energy_uj, round(interval.idle_watts * interval.seconds * UJ_PER_JOULE)
        )
        if interval.unwatched:
            weights = _since_they_began(weights, interval, interval.unwatched, interval.energy_uj - idle)
        for column, energy_uj, split in (
            (slot(device.component, "idle"), idle, weights.idle),
            (slot(device.component, "active"), interval.energy_uj - idle, weights.active),
        ):
            if energy_uj:
                for key, part in apportion(energy_uj, split):
                    by_job[key][column] += part

    for interval in intervals:
        if interval.device.component == "other":
            idle_uj[interval.device] = _share_other(interval.energy_uj, by_job)
    return Allocation(dict(by_job), idle_uj)


def _since_they_began(
    weights: Weights, interval: DeviceInterval, unwatched: Unwatched, active_uj: int
) -> Weights:
    """No job pays for more than it can have used. CPU time tells that by itself, but a GPU's use does not."""
    ages = {key: age for key, age in unwatched.ages.items() if age < interval.seconds}
    idle = scaled(weights.idle, {key: age / interval.seconds for key, age in ages.items()}, IDLE)
    if interval.device.component != "gpu" or not active_uj:
        return Weights(idle, weights.active)
    part_per_second = max(0, unwatched.limit_watts - interval.idle_watts) * UJ_PER_JOULE / active_uj
    parts = {key: max(age * part_per_second, age / interval.seconds) for key, age in ages.items()}
    return Weights(idle, scaled(weights.active, parts, SYSTEM))


def _share_other(energy_uj: int, by_job: dict[str, list[int]]) -> int:
    """Fans and power supplies serve the components, so they follow them. Returns the idle part."""
    idle, active = slot("other", "idle"), slot("other", "active")
    weights: dict[tuple[str, int], float] = defaultdict(float)
    for key, row in by_job.items():
        for (component, share), part in zip(SLOTS, row, strict=True):
            if part and component != "other":
                weights[key, idle if share == "idle" else active] += part
    idle_uj = 0
    for (key, column), part in apportion(energy_uj, weights or {(IDLE, idle): 1}):
        by_job[key][column] += part
        idle_uj += part * (column == idle)
    return idle_uj
