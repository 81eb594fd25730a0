"""Reads energy from the hardware. A new meter is a file with a `MeterSource`, listed in `sources.py`."""

from typing import Protocol

from wattledger.config.meters import MetersConfig
from wattledger.host import Host
from wattledger.meters.combined import CombinedMeter
from wattledger.meters.sources import COMPONENTS, PLATFORM
from wattledger.records import Health, Reading


class Meter(Protocol):
    def read(self) -> list[Reading]:
        """Returns the raw counters of devices that do not overlap. What cannot be read is left out."""

    def health(self) -> list[Health]:
        """Reports on each source, and on any device that failed alone, as of the last `read`."""

    def rejected(self) -> dict[str, int]:
        """Returns how many impossible readings each platform meter has given."""

    def settle(self, seconds: float) -> None:
        """Waits for slow drivers and BMCs, which `read` does not. Commands that read only once need it."""

    def close(self) -> None: ...


def open_meters(host: Host, config: MetersConfig) -> Meter:
    """Opens all of this machine's meters as one, which never raises and waits a second at most."""
    return CombinedMeter(host.clock, [source(host, config) for source in COMPONENTS + PLATFORM])


def open_component_meters(host: Host, config: MetersConfig, threads: bool) -> CombinedMeter:
    """Opens the GPU, CPU and memory meters alone."""
    return CombinedMeter(host.clock, [source(host, config) for source in COMPONENTS], threads)
