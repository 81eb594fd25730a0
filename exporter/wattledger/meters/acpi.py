"""The firmware's ACPI power meters in hwmon: the whole server's, and the sockets' of an NVIDIA Grace."""

import errno
import re
from collections.abc import Iterator
from pathlib import Path

from wattledger.meters import cpu
from wattledger.meters.base import AbsentError, EnergyCounter, MeterSource, PowerFileCounter
from wattledger.meters.server import ServerMeter
from wattledger.meters.sysfs import attribute, hwmons
from wattledger.records import Device

ASK_EVERY_SECONDS = 2
GRACE_IDLE_WATTS = 50
GRACE_MAX_WATTS = 1000


def _power_meters(sysfs: Path) -> Iterator[tuple[Path, str]]:
    """Yields each meter's file of microwatts, and what its vendor calls it."""
    for folder in hwmons(sysfs, "power_meter"):
        if (folder / "power1_average").exists():
            yield folder / "power1_average", attribute(folder / "power1_oem_info")


class Acpi(MeterSource):
    name = "acpi"
    remedy = "The firmware's power meter often needs IPMI: `sudo modprobe -a ipmi_si acpi_ipmi`."
    rejected = 0
    _meter: EnergyCounter | None = None
    _file: Path

    def find(self) -> list[EnergyCounter]:
        files = [file for file, title in _power_meters(self.host.sysfs) if "Power Socket" not in title]
        if not files:
            remedy = "If the server has one: `sudo modprobe acpi_power_meter`."
            raise AbsentError("no ACPI power meter", remedy)
        # Nothing tells whether a second meter repeats the first, so it is not added.
        self._file = files[0]
        self._meter = self._meter or ServerMeter(self, "the ACPI power meter", self._watts, ASK_EVERY_SECONDS)
        return [self._meter]

    def _watts(self) -> float | None:
        try:
            return int(self._file.read_text()) / 1e6
        except OSError as error:
            if error.errno == errno.ENODATA:
                return None
            raise


class _GraceSocket(PowerFileCounter):
    def __init__(self, source: MeterSource, file: Path, socket: int, cpus: frozenset[int]) -> None:
        what = f"Grace socket {socket} with its memory, integrated from the firmware's power readings"
        name = f"package-{socket}"
        device = Device("cpu", name, "integrated", what, GRACE_MAX_WATTS, GRACE_IDLE_WATTS, cpus=cpus)
        super().__init__(source.host.clock, device, file, cpu.covering(socket))


class Grace(MeterSource):
    name = "grace"
    remedy = "Reload the driver: `sudo modprobe -r acpi_power_meter && sudo modprobe acpi_power_meter`."
    slow_to_read = True

    def find(self) -> list[EnergyCounter]:
        # `Module` includes the GPU, and `CPU` and `SysIO` are rails inside `Grace`.
        files = {
            int(match[1]): file
            for file, title in _power_meters(self.host.sysfs)
            if (match := re.fullmatch(r"Grace Power Socket (\d+)", title))
        }
        if not files:
            raise AbsentError("no NVIDIA Grace CPU")
        sockets = dict(enumerate(cpu.sockets(self.host)))
        return [_GraceSocket(self, file, n, sockets.get(n, frozenset())) for n, file in files.items()]
