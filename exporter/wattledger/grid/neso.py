"""The National Energy System Operator: Great Britain, half-hourly, no key. Licence: CC BY 4.0."""

from datetime import datetime

from msgspec import Struct, field

from wattledger.config.grid import ProviderConfig
from wattledger.grid.api import ProviderClient, utc_text
from wattledger.grid.provider import Grams, ProviderError
from wattledger.grid.quota import Quotas
from wattledger.grid.timeline import IntensitySpan
from wattledger.periods import DAY, HOUR


class _NesoIntensity(Struct):
    actual: Grams | None = None
    forecast: Grams | None = None


class _HalfHour(Struct):
    start: str = field(name="from")
    to: str
    intensity: _NesoIntensity


class _NesoReply(Struct):
    data: list[_HalfHour]


class Neso:
    name = "neso"
    basis = "direct"
    remote = True
    refresh_seconds: float = 600
    max_range_seconds: float = 13 * DAY

    def __init__(self, config: ProviderConfig, quotas: Quotas) -> None:
        self._api = ProviderClient(
            config, "https://api.carbonintensity.org.uk", per_hour=120, burst=10, quotas=quotas
        )

    def covers(self, zone: str) -> bool:
        return zone == "GB"

    def recent(self, zone: str, now: float) -> list[IntensitySpan]:
        return self.between(zone, now - DAY, now)

    def between(self, zone: str, start: float, end: float) -> list[IntensitySpan]:
        """Reaches past `end`, so that the next half hour's forecast is at hand when it begins."""
        reply = self._api.get(f"/intensity/{utc_text(start)}/{utc_text(end + HOUR)}", _NesoReply)
        return [
            IntensitySpan(_seconds(period.start), _seconds(period.to), grams, period.intensity.actual is None)
            for period in reply.data
            if (grams := period.intensity.actual) is not None
            or (grams := period.intensity.forecast) is not None
        ]


def _seconds(text: str) -> float:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        raise ProviderError("the reply holds a time that cannot be read") from None
