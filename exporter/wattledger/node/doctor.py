"""What is measured on this machine, what is modelled, what is left out, and how to mend each gap."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from wattledger.config import Config
from wattledger.grid import site_factor
from wattledger.host import Host
from wattledger.jobs import JobTracker
from wattledger.meters import open_meters
from wattledger.node.calibrate import SETTLE_SECONDS
from wattledger.node.view import coverage, describe_factor, is_vm
from wattledger.records import Device, Health


class Finding(Struct, frozen=True):
    state: str
    subject: str
    detail: str
    remedy: str = ""


def examine(config: Config, host: Host, node_name: str, state_dir: Path) -> dict[str, list[Finding]]:
    """Returns the findings by heading. It changes nothing, so it may run beside an exporter."""
    grid = site_factor(config)
    with closing(open_meters(host, config.meters)) as meter:
        meter.settle(SETTLE_SECONDS)
        devices = [reading.device for reading in meter.read()]
        meters = meter.health()
    with closing(JobTracker(host, config.jobs, node_name, None)) as tracker:
        tracker.sample()
        tracker.settle(SETTLE_SECONDS)
        schedulers = tracker.health()
    carbon = Finding("ok", "grid", describe_factor(grid))
    if grid.origin == "guess":
        remedy = "Set `grid: {zone: DE}` or `grid: {cloud_region: gcp/europe-west1}` in the --config.file."
        carbon = Finding("guessed", "grid", carbon.detail, remedy)
    if is_vm(devices):  # It has none of a server's meters, and needs no advice on getting them.
        meters = [health for health in meters if health.state != "absent" or health.source == "nvml"]
    return {
        "Energy": list(_energy(devices)),
        "Meters": list(map(_from_health, meters)),
        "Jobs": list(map(_from_health, schedulers)),
        "Carbon": [carbon],
        "State": [_state(state_dir)],
    }


def _from_health(health: Health) -> Finding:
    state = "ok" if health.state == "up" else health.state
    return Finding(state, health.source, health.detail, health.remedy)


def _energy(devices: Sequence[Device]) -> Iterator[Finding]:
    for device in devices:
        state = "modelled" if device.method == "modelled" else "measured"
        yield Finding(state, device.name, device.description)
    covers, leaves_out = coverage(devices)
    yield Finding("covered", "", covers)
    if leaves_out:
        yield Finding("left out", "", leaves_out)


def _state(state_dir: Path) -> Finding:
    nearest = next(folder for folder in (state_dir, *state_dir.absolute().parents) if os.path.exists(folder))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        if os.path.exists(state_dir / "node.db"):
            return Finding("ok", "books", f"kept in {state_dir}")
        remedy = "If an exporter is running, give doctor the same --state-dir and --config.file."
        return Finding("absent", "books", f"no exporter has used {state_dir} yet", remedy)
    remedy = "Run this as the exporter's user, or choose another --state-dir."
    return Finding("down", "books", f"cannot write to {state_dir}", remedy)
