"""What a report says about one row, and what its energy cost."""

from collections.abc import Iterable

from msgspec import Struct

from wattledger.config import Config
from wattledger.totals.client import Prometheus
from wattledger.totals.periods import Period
from wattledger.totals.use import Use

PLACE = ("cluster", "grid_zone")
Place = tuple[str, ...]


class Figures(Struct, gc=False):
    """None is unknown."""

    kwh: float | None = None
    grams: float | None = None
    cost: float | None = None
    idle_share: float | None = None
    modelled_share: float | None = None


class Prices(Struct):
    """Money for a metered kWh. Like carbon, it includes PUE."""

    currency: str = ""
    by_place: dict[Place, float] = {}
    default: float | None = None
    note: str = ""

    def figures(self, parts: Iterable[tuple[Place, Use]]) -> Figures:
        total, cost = Use(), 0.0
        priced = self.default is not None or bool(self.by_place)
        for place, use in parts:
            total.add(use)
            price = self.by_place.get(place, self.default)
            priced &= price is not None
            cost += use.kwh * (price or 0)
        shares = (
            min(1, kwh / total.kwh) if total.kwh else None for kwh in (total.idle_kwh, total.modelled_kwh)
        )
        return Figures(total.kwh, total.grams, cost if priced else None, *shares)


def read_prices(prometheus: Prometheus, config: Config, period: Period) -> Prices:
    """The config's price, or else the last that the exporters published in the period."""
    price = config.price
    name = "zone:wattledger_pue:avg" if price else "zone:wattledger_price_per_kwh:avg"
    found = prometheus.values(f"last_over_time({name}[{max(period.end - period.start, 3600)}s])", period.end)
    by_place = {tuple(labels.get(label, "") for label in PLACE): value for labels, value in found}
    if price:
        costs = {place: price.per_kwh * pue for place, pue in by_place.items()}
        return Prices(price.currency, costs, price.per_kwh * (config.pue or 1))
    currencies = {labels.get("currency", "") for labels, _ in found}
    if len(currencies) > 1:
        return Prices(
            note="No cost: the exporters' prices are in several currencies. Set `price` in the config."
        )
    return Prices("".join(currencies), by_place)


def percent(share: float) -> str:
    return "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def guess_note(uses: Iterable[Use]) -> list[str]:
    grams, guessed = map(sum, zip((0, 0), *((use.grams, use.guessed_grams) for use in uses), strict=True))
    if not guessed:
        return []
    return [f"{percent(guessed / grams)} of the carbon uses the world's average. Set grid.zone on the nodes."]
