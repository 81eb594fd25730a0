"""Works out the proportions in which jobs share a device's idle and active energy in one tick."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from wattledger.records import Device, GpuSlice, GpuUse, JobUse

IDLE = "_idle"
SYSTEM = "_system"

GpuSplit = Literal["use", "slice", "process", "reservation"]


class Weights(Struct, frozen=True):
    """The weights by job key. Each of the two has a positive sum."""

    idle: dict[str, float]
    active: dict[str, float]


def _filled(claims: dict[str, float], capacity: float, rest: str) -> dict[str, float]:
    """Gives what is unclaimed to `rest`. Claims may exceed the capacity, as they are read at other times."""
    unclaimed = capacity - sum(claims.values())
    if unclaimed > 0 or not claims:
        claims[rest] = unclaimed if unclaimed > 0 else 1
    return claims


def scaled(claims: Mapping[str, float], parts: Mapping[str, float], rest: str) -> dict[str, float]:
    """Each claimant in `parts` keeps at most that part of its claim, and `rest` gets the difference."""
    kept = {key: claim * min(1, parts.get(key, 1)) for key, claim in claims.items()}
    kept[rest] = kept.get(rest, 0) + sum(claims[key] - claim for key, claim in kept.items())
    return kept


def cpu_weights(socket: frozenset[int], jobs: Sequence[JobUse], busy_us: Mapping[int, int]) -> Weights:
    """Active energy follows CPU time on this socket; idle energy, the cores reserved on it."""
    busy_us = busy_us or {0: 0}  # If /proc/stat cannot be read, go by the jobs' own CPU time.
    online = frozenset(busy_us)
    socket = socket & online or online

    def busy(cpus: Iterable[int]) -> int:
        return sum(busy_us[cpu] for cpu in cpus)

    # For each pinning: the part of its cores, and of its work, that is on this socket.
    parts: dict[frozenset[int], tuple[float, float]] = {}
    for pinning in {job.cpus for job in jobs}:
        cpus = pinning & online
        if cpus and cpus != online:
            cores = len(cpus & socket) / len(cpus)
            parts[pinning] = cores, busy(cpus & socket) / total if (total := busy(cpus)) else cores

    # Jobs that run anywhere did the work that the pinned ones leave unexplained.
    pinned = [(job.cpu_us, parts[job.cpus][1]) for job in jobs if job.cpus in parts]
    here = max(0.0, busy(socket) - sum(cpu_us * part for cpu_us, part in pinned))
    elsewhere = max(0.0, busy(online - socket) - sum(cpu_us * (1 - part) for cpu_us, part in pinned))
    cores = len(socket) / len(online)
    anywhere = cores, here / (here + elsewhere) if here + elsewhere else cores

    idle, active = {}, {}
    for job in jobs:
        cores, work = parts.get(job.cpus, anywhere)
        if reserved := job.reserved_cpus * job.presence * cores:
            idle[job.key] = reserved
        if worked := job.cpu_us * work:
            active[job.key] = worked
    return Weights(_filled(idle, len(socket), IDLE), _filled(active, busy(socket), SYSTEM))


def held(aliases: frozenset[str], jobs: Sequence[JobUse]) -> dict[str, float]:
    """Returns the replicas of a card or slice that each job reserved, scaled by how long it was there."""
    replicas = ((job.key, sum(alias in aliases for alias in job.gpus) * job.presence) for job in jobs)
    return {key: weight for key, weight in replicas if weight}


def gpu_split(use: GpuUse | None) -> GpuSplit:
    """Names the best evidence that the driver gave for splitting a card's active energy."""
    if use and use.slices:
        return "slice"
    if use and any(use.weights.values()):
        return "use"
    return "process" if use and use.pids else "reservation"


def gpu_weights(
    device: Device,
    use: GpuUse | None,
    last_use: GpuUse | None,
    jobs: Sequence[JobUse],
    owners: Mapping[int, str],
) -> Weights:
    holders = held(device.aliases, jobs)
    if use and last_use and not holders and not use.all_pids():
        use = last_use  # Nobody is on the card now, so its work was done by those who have just left.
    active = dict(holders)
    if use and use.slices:
        return _slice_weights(use.slices, holders, jobs, owners)
    if use and gpu_split(use) == "use":
        active = defaultdict(float)
        for pid, weight in use.weights.items():
            # A process that began and ended between two ticks cannot be placed, but the card's holder can.
            missed = holders and pid not in owners and pid not in use.pids
            _spread(active, weight, holders if missed else {owners.get(pid, SYSTEM): 1})
    elif use and use.pids:
        active = _occupants(use.pids, owners)
    return Weights(_filled(holders, 1, IDLE), active or {SYSTEM: 1})


def _spread(into: dict[str, float], size: float, claims: Mapping[str, float]) -> None:
    total = sum(claims.values())
    for key, claim in claims.items():
        into[key] += size * claim / total


def _occupants(pids: Iterable[int], owners: Mapping[int, str]) -> dict[str, float]:
    """Gives the job of each process a weight of 1, however many processes it has."""
    return {owners.get(pid, SYSTEM): 1.0 for pid in pids}


def _slice_weights(
    slices: Sequence[GpuSlice],
    card_holders: dict[str, float],
    jobs: Sequence[JobUse],
    owners: Mapping[int, str],
) -> Weights:
    """Weights MIG slices by size, as they report no use. Running in an unreserved slice holds it."""
    idle: dict[str, float] = defaultdict(float)
    occupied: dict[str, float] = defaultdict(float)
    reserved: dict[str, float] = defaultdict(float)

    for part in slices:
        holders = held(part.aliases, jobs) or dict(card_holders)
        occupants = _occupants(part.pids, owners)
        _spread(occupied, part.size, occupants)
        _spread(reserved, part.size, holders)
        named = {key: claim for key, claim in occupants.items() if key != SYSTEM}
        _spread(idle, part.size, _filled(holders or named, 1, IDLE))
    return Weights(idle, occupied or reserved or {SYSTEM: 1})
