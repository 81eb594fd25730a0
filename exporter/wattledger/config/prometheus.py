"""The `prometheus` and `price` sections: where totals are read, and what a kWh costs."""

from wattledger.config.section import Section


class PrometheusConfig(Section, frozen=True):
    url: str = "http://127.0.0.1:9090"


class PriceConfig(Section, frozen=True):
    per_kwh: float
    currency: str = ""
