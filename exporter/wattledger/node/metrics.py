"""The node exporter's /metrics."""

from collections.abc import Iterator
from functools import partial

from wattledger.accounting.weights import gpu_split
from wattledger.config import Config
from wattledger.node.view import View, coverage
from wattledger.serve.exposition import Family, Metric, labels
from wattledger.serve.metrics import (
    JOB_LABELS,
    NODE_LABELS,
    SnapshotFamilies,
    factor_families,
    health_family,
    job_labels,
)

_DEVICE = (*NODE_LABELS, "component", "device")

NODE_INFO = Metric(
    "wattledger_node_info", "gauge", (*NODE_LABELS, "covers"), "1, with what this node's figure covers."
)
POWER = Metric("wattledger_device_power_watts", "gauge", _DEVICE, "Mean power over the last tick.")
IDLE_POWER = Metric(
    "wattledger_device_idle_power_watts", "gauge", (*_DEVICE, "method"), "The baseline in force."
)
GPU_UTILISATION = Metric(
    "wattledger_gpu_utilisation_ratio",
    "gauge",
    (*NODE_LABELS, "device"),
    "The part of the time in which a GPU worked.",
)
GPU_SPLIT = Metric(
    "wattledger_gpu_split_info",
    "gauge",
    (*NODE_LABELS, "device", "split"),
    "1, with how a GPU's active energy is being split: by use, slice (MIG), process or reservation.",
)
GPU_UNUSED = Metric(
    "wattledger_gpu_reserved_unused_seconds",
    "gauge",
    (*JOB_LABELS, "device"),
    "For each GPU that a job has reserved, the time since the job last used it.",
)
REJECTED = Metric(
    "wattledger_rejected_readings_total",
    "counter",
    (*NODE_LABELS, "source"),
    "Impossible readings that were left out since the exporter started.",
)


class NodeFamilies:
    def __init__(self, config: Config, node: str) -> None:
        self._config = config
        self._books = SnapshotFamilies(node, config.cluster)

    def __call__(self, view: View) -> Iterator[Family]:
        node, cluster = view.place.node, view.place.cluster
        here = partial(labels, node=node, cluster=cluster)
        yield from self._books(view.snapshot)
        yield from factor_families([(node, factor) for factor in view.factors], cluster, self._config.price)
        yield health_family(view.health, node, cluster)
        yield NODE_INFO, [(here(covers=coverage(d.interval.device for d in view.devices)[0]), 1)]

        devices = [
            (here(component=d.interval.device.component, device=d.interval.device.name), d)
            for d in view.devices
        ]
        yield POWER, [(text, round(watts, 3)) for text, d in devices if (watts := d.watts) is not None]
        baselines = [(text, d.baseline) for text, d in devices if d.interval.device.component != "other"]
        yield IDLE_POWER, [(f'{text},method="{idle.method}"', idle.watts) for text, idle in baselines]

        gpus = [(here(device=d.interval.device.name), d.interval.use) for d in view.devices if d.interval.use]
        yield GPU_UTILISATION, [(text, use.utilisation) for text, use in gpus if use.utilisation is not None]
        yield GPU_SPLIT, [(f'{text},split="{gpu_split(use)}"', 1) for text, use in gpus]
        holds = [(job_labels(hold.job, view.place), hold) for hold in view.holds]
        yield GPU_UNUSED, [(f"{job},{labels(device=h.device)}", round(h.unused_seconds)) for job, h in holds]
        yield REJECTED, [(here(source=source), count) for source, count in view.rejected.items()]
