"""What a whole-server meter counts beyond the component meters."""

from msgspec import structs

from wattledger.accounting.attribution import DeviceInterval

# A BMC lags by seconds. A debt older than this is a meter that reads low, and must not eat later energy.
_LAG_SECONDS = 120.0


class PlatformRemainder:
    """A slow, averaging meter trails the components when load rises and leads them when it falls.

    So a shortfall is carried as a debt and paid from later ticks: no tick is negative, and the sum is right.
    """

    def __init__(self, debt_uj: int = 0) -> None:
        self.debt_uj = debt_uj
        self._counted_seconds = 0.0

    def net(self, intervals: list[DeviceInterval]) -> list[DeviceInterval]:
        """The same intervals, with the platform's reduced to its excess."""
        parts = [interval for interval in intervals if not interval.device.whole_server]
        platform = next((interval for interval in intervals if interval.device.whole_server), None)
        if platform is None:
            self._counted_seconds = 0.0
            return intervals
        self._counted_seconds += platform.seconds
        uj_per_second = sum(interval.energy_uj / interval.seconds for interval in parts if interval.seconds)
        excess_uj = platform.energy_uj - self.debt_uj
        late_uj = 0
        for interval in parts:
            if interval.seconds > 2 * platform.seconds:
                # Back from an outage. What the platform counted of that time was booked as excess.
                late_uj += round(interval.energy_uj * min(1, self._counted_seconds / interval.seconds))
            else:
                excess_uj -= interval.energy_uj
        excess_uj -= late_uj
        limit_uj = max(self.debt_uj, round(uj_per_second * _LAG_SECONDS)) + late_uj
        self.debt_uj = min(max(0, -excess_uj), limit_uj)
        return [*parts, structs.replace(platform, energy_uj=max(0, excess_uj))]
