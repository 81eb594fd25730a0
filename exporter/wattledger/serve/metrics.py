"""The metrics that the node exporter and the collector both publish."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from wattledger.config.price import PriceConfig
from wattledger.records import SLOTS, UJ_PER_JOULE, EmissionFactor, Health, JobName, Place, Snapshot
from wattledger.serve.exposition import Family, Metric, Sample, labels

NODE_LABELS = ("node", "cluster")
JOB_LABELS = (*NODE_LABELS, "grid_zone", "scheduler", "job_id", "job_name", "team", "user")

DEVICE_ENERGY = Metric(
    "wattledger_device_energy_joules_total",
    "counter",
    (*NODE_LABELS, "component", "device", "method"),
    "What each meter counted since the books opened.",
)
DEVICE_IDLE_ENERGY = Metric(
    "wattledger_device_idle_energy_joules_total",
    "counter",
    (*NODE_LABELS, "component", "device"),
    "The part of a device's energy that is its idle baseline.",
)
JOB_ENERGY = Metric(
    "wattledger_job_energy_joules_total",
    "counter",
    (*JOB_LABELS, "epoch", "component", "share"),
    "The devices' joules, by job.",
)
JOB_START = Metric(
    "wattledger_job_start_time_seconds",
    "gauge",
    ("node", "job_id", "epoch"),
    "An epoch's first use of energy, by the node's clock.",
)
JOB_DURATION = Metric(
    "wattledger_job_duration_seconds",
    "gauge",
    ("node", "job_id", "epoch"),
    "The time from an epoch's first use of energy to its latest.",
)
JOB_END = Metric(
    "wattledger_job_end_time_seconds",
    "gauge",
    ("node", "job_id", "epoch"),
    "An epoch's last use of energy. It is present once the epoch has ended.",
)
TICK_TIME = Metric(
    "wattledger_tick_time_seconds",
    "gauge",
    NODE_LABELS,
    "The node's clock at its last tick, from which its skew follows.",
)
GAP = Metric(
    "wattledger_gap_seconds_total",
    "counter",
    (*NODE_LABELS, "reason"),
    "Time for which some energy could not be recovered, and is missing from the books.",
)
PUE = Metric(
    "wattledger_pue", "gauge", (*NODE_LABELS, "grid_zone"), "Facility energy for each unit of metered energy."
)
DEFAULT_INTENSITY = Metric(
    "wattledger_grid_default_grams_per_kwh",
    "gauge",
    (*NODE_LABELS, "grid_zone", "origin"),
    "The intensity that needs no collector: fixed in the config, the zone's yearly figure, or a guess.",
)
PRICE = Metric(
    "wattledger_price_per_kwh", "gauge", (*NODE_LABELS, "currency"), "The configured price of electricity."
)
SOURCE_UP = Metric(
    "wattledger_source_up",
    "gauge",
    (*NODE_LABELS, "source"),
    "0 while a meter, scheduler or API that should work does not.",
)

_SLOT_LABELS = [f",{labels(component=component, share=share)}" for component, share in SLOTS]


def job_labels(name: JobName, place: Place) -> str:
    return labels(**structs.asdict(place), **structs.asdict(name))


def _joules(energy_uj: int) -> str:
    """Every digit, where a float would round a large counter."""
    return "%d.%06d" % divmod(energy_uj, UJ_PER_JOULE)  # noqa: UP031  (twice as fast)


class SnapshotFamilies:
    """Turns snapshots into samples, rendering each epoch's labels once."""

    def __init__(self, node: str, cluster: str) -> None:
        self._node = node
        self._cluster = cluster
        self._labels: dict[str, tuple[str, str]] = {}

    def __call__(self, snapshot: Snapshot) -> Iterator[Family]:
        devices: list[Sample] = []
        idle_uj: dict[str, int] = {}
        for line in snapshot.devices:
            counter = line.counter
            device = labels(
                node=counter.node, cluster=self._cluster, component=counter.component, device=counter.device
            )
            devices.append((f'{device},method="{counter.method}"', _joules(line.energy_uj)))
            idle_uj[device] = idle_uj.get(device, 0) + line.idle_uj
        yield DEVICE_ENERGY, devices
        yield DEVICE_IDLE_ENERGY, [(device, _joules(energy_uj)) for device, energy_uj in idle_uj.items()]

        self._labels = {
            job.epoch: self._labels.get(job.epoch)
            or (
                f'{job_labels(job.name, job.place)},epoch="{job.epoch}"',
                labels(node=job.place.node, job_id=job.name.job_id, epoch=job.epoch),
            )
            for job in snapshot.jobs
        }
        jobs = list(zip(snapshot.jobs, self._labels.values(), strict=True))
        energy = (
            (full + slot, _joules(energy_uj))
            for job, (full, _) in jobs
            for slot, energy_uj in zip(_SLOT_LABELS, job.energy_uj, strict=True)
            if energy_uj
        )
        yield JOB_ENERGY, energy
        yield JOB_START, ((short, round(job.start_time, 3)) for job, (_, short) in jobs)
        yield JOB_DURATION, ((short, round(job.duration_seconds, 3)) for job, (_, short) in jobs)
        yield JOB_END, ((short, round(job.last_use_time, 3)) for job, (_, short) in jobs if job.finished)
        nodes = sorted({line.counter.node for line in snapshot.devices}) or [self._node]
        yield (
            TICK_TIME,
            [(labels(node=node, cluster=self._cluster), round(snapshot.time, 3)) for node in nodes],
        )
        gaps = snapshot.gap_seconds.items()
        yield (
            GAP,
            [
                (labels(node=self._node, cluster=self._cluster, reason=reason), round(seconds, 3))
                for reason, seconds in gaps
            ],
        )


def factor_families(
    factors: Sequence[tuple[str, EmissionFactor]], cluster: str, price: PriceConfig | None
) -> Iterator[Family]:
    """`factors` pairs a node with its factor, for every zone that the node's counters carry."""
    places = [
        (labels(node=node, cluster=cluster, grid_zone=factor.grid_zone), factor) for node, factor in factors
    ]
    yield PUE, [(place, factor.pue) for place, factor in places]
    yield DEFAULT_INTENSITY, [(f'{place},origin="{t.origin}"', t.grams_per_kwh) for place, t in places]
    if price:
        yield (
            PRICE,
            {
                labels(node=node, cluster=cluster, currency=price.currency): price.per_kwh
                for node, _ in factors
            }.items(),
        )


def health_family(sources: Iterable[Health], node: str = "", cluster: str = "") -> Family:
    expected = (health for health in sources if health.state != "absent")
    return SOURCE_UP, [
        (labels(node=node, cluster=cluster, source=h.source), int(h.state == "up")) for h in expected
    ]
