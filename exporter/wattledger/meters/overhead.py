"""A configured, constant draw for the rest of a server that has no platform meter."""

from wattledger.host import Host
from wattledger.meters.base import REST_OF_SERVER, AbsentError, EnergyCounter, MeterSource
from wattledger.records import UJ_PER_JOULE, Device


class _ConstantDraw(EnergyCounter):
    def __init__(self, host: Host, watts: float) -> None:
        what = f"The rest of the server (fans, power supplies, disks, network): {watts:g} W, as configured"
        device = Device("other", "overhead", "modelled", what, 10 * watts, watts)
        super().__init__(device, f"{host.boot_id}/{watts}", REST_OF_SERVER)
        self._clock = host.clock

    def read_uj(self) -> int:
        return round(self.device.default_idle_watts * self._clock.now().awake * UJ_PER_JOULE)


class Overhead(MeterSource):
    name = "overhead"

    def find(self) -> list[EnergyCounter]:
        if not self.config.overhead_watts:
            raise AbsentError(
                "no fixed overhead is configured",
                "On bare metal with no platform meter, set meters.overhead_watts to count the rest of it.",
            )
        return [_ConstantDraw(self.host, self.config.overhead_watts)]
