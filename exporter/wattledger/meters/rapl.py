"""CPU and DRAM counters, through the kernel's powercap files."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from wattledger.host import Host
from wattledger.meters import cpu
from wattledger.meters.base import AbsentError, EnergyCounter, MeterError, MeterSource
from wattledger.meters.sysfs import NumberFile, attribute
from wattledger.records import Device

# `core` and `uncore` are inside the package, and `psys` overlaps it, so only these are counted.
_PACKAGE = re.compile(r"package-(\d+)(?:-die-(\d+))?")
MAX_DRAM_WATTS = 250


class _RaplZone(EnergyCounter):
    def __init__(self, host: Host, zone: Path, device: Device, covers: frozenset[str]) -> None:
        range_uj = int(attribute(zone / "max_energy_range_uj") or 0)
        description = f"{device.description}, from its RAPL counter"
        device = replace(device, range_uj=range_uj, description=description)
        super().__init__(device, host.boot_id, covers)
        self._file = NumberFile(zone / "energy_uj")
        self.read_uj = self._file.read  # type: ignore[method-assign]  # one call fewer in a Monitor window

    def close(self) -> None:
        self._file.close()


class Rapl(MeterSource):
    name = "rapl"
    remedy = "The kernel cannot read the counter: see `dmesg`, and enable RAPL in the firmware's settings."

    def find(self) -> list[EnergyCounter]:
        root = self.host.sysfs / "class/powercap"
        # The mmio zones are the same counters by another path.
        for kind in ("intel-rapl", "intel-rapl-mmio"):
            # Zones nest. The kernel also links each from the top, which a copy or a mount of one part lacks.
            patterns = f"{kind}/{kind}:*/{kind}:*", f"{kind}/{kind}:*", f"{kind}:*/{kind}:*", f"{kind}:*"
            zones = {zone.name: zone for pattern in patterns for zone in root.glob(pattern)}
            if counters := list(self._zones([zones[name] for name in sorted(zones)])):
                return counters
        if root.is_dir() and any(not link.exists() for link in root.iterdir()):
            raise MeterError(
                f"the links in {root} dangle: /sys/devices/virtual/powercap is masked or not mounted",
                "Mount the host's /sys/bus, /sys/class and /sys/devices read-only under /host/sys, and pass"
                " --path.sysfs=/host/sys. A mount of all of /sys would leave its cgroups writable.",
            )
        facts = cpu.cpu_facts(self.host)
        if cpu.is_virtual(self.host, facts):
            raise AbsentError("a virtual machine has no CPU energy counters")
        remedy = "Load the driver: `sudo modprobe intel_rapl_msr` (for AMD too)." if "flags" in facts else ""
        raise AbsentError(f"no RAPL zones in {root}", remedy)

    def _zones(self, zones: list[Path]) -> Iterator[EnergyCounter]:
        names = {zone: attribute(zone / "name") for zone in zones}
        packages = {zone: match for zone in zones if (match := _PACKAGE.fullmatch(names[zone]))}
        if not packages:
            return
        sockets = dict(enumerate(cpu.sockets(self.host)))
        # Packages need not be numbered from 0 without gaps. If every socket has a zone, their order tells.
        numbers = sorted({int(match[1]) for match in packages.values()})
        # On AMD, each die's zone repeats the whole socket's counter.
        has_dies = cpu.cpu_facts(self.host).get("vendor_id") not in ("AuthenticAMD", "HygonGenuine")
        seen = set()
        for zone, match in packages.items():
            number, die = int(match[1]), match[2] if has_dies else None
            socket = numbers.index(number) if len(numbers) >= len(sockets) else number
            place = f"{number}-die-{die}" if die else str(number)
            if place in seen:
                continue
            seen.add(place)
            cpus = whole = sockets.get(socket, frozenset())
            if die:
                cpus = frozenset(n for n in whole if cpu.topology(self.host, n, "die_id") == int(die))
            share = len(cpus) / len(whole) if cpus else 1.0
            threads = len(cpus) or 16
            what = f"CPU socket {place}: cores, caches and any integrated graphics"
            idle_watts = cpu.IDLE_PART_OF_TDP * self._tdp_watts(zone, threads, share)
            device = Device("cpu", f"package-{place}", "counter", what, cpu.MAX_WATTS, idle_watts)
            device = replace(device, cpus=cpus, socket_share=share)
            yield _RaplZone(self.host, zone, device, cpu.covering(socket))
            for child in zones:
                if names[child] == "dram" and child.name.startswith(f"{zone.name}:"):
                    what = f"The memory of socket {place}"
                    idle_watts = cpu.IDLE_DRAM_WATTS_PER_THREAD * threads
                    device = Device("dram", f"dram-{place}", "counter", what, MAX_DRAM_WATTS, idle_watts)
                    device = replace(device, cpus=cpus, socket_share=share)
                    yield _RaplZone(self.host, child, device, cpu.covering_memory(socket))

    def _tdp_watts(self, zone: Path, threads: int, share: float) -> float:
        return (
            (self.config.cpu_tdp_watts or 0) * share
            or int(attribute(zone / "constraint_0_max_power_uw") or 0) / 1e6
            or cpu.guessed_tdp_watts(cpu.cpu_facts(self.host), threads)
        )

    def explain(self, error: Exception) -> MeterError:
        if isinstance(error, PermissionError):
            return MeterError(
                "only root may read the RAPL counters (energy_uj)",
                "Run as root or as the packaged service, or let your group read them until the next boot: "
                "`sudo chgrp $(id -g) /sys/class/powercap/*/energy_uj && "
                "sudo chmod g+r /sys/class/powercap/*/energy_uj`.",
            )
        return super().explain(error)
