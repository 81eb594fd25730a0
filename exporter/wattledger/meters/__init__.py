"""Sources of joules. A new one is a file with a `MeterSource`, and a line in `sources.py`."""

from typing import TYPE_CHECKING, Protocol

from wattledger.host import Host
from wattledger.records import Health, Reading

if TYPE_CHECKING:
    from wattledger.config.meters import MetersConfig


class Meter(Protocol):
    def read(self) -> list[Reading]:
        """Raw counters of devices that do not overlap. What cannot be read is left out."""

    def health(self) -> list[Health]:
        """As of the last `read`: each kind of source, and any device that failed on its own."""

    def rejected(self) -> dict[str, int]:
        """How many impossible readings each platform meter has given."""

    def settle(self, seconds: float) -> None:
        """Wait for slow drivers and BMCs, which `read` does not. For commands that look only once."""

    def close(self) -> None: ...


def open_meters(host: Host, config: "MetersConfig") -> Meter:
    """Everything that this machine has, as one meter that never raises and waits a second at most."""
    from wattledger.meters.combined import CombinedMeter
    from wattledger.meters.sources import all_sources

    return CombinedMeter(host.clock, all_sources(host, config))
