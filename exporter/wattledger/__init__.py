"""What each job cost in kWh and gCO2e."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wattledger.measure.bench import bench
    from wattledger.measure.measurement import Measurement
    from wattledger.measure.monitor import Monitor
    from wattledger.measure.results import compare

__all__ = ["Measurement", "Monitor", "bench", "compare"]
# Imported on first use, so that the exporter and `--help` do not pay for them.
_MODULES = {"Measurement": "measurement", "Monitor": "monitor", "bench": "bench", "compare": "results"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.measure.{_MODULES[name]}"), name)
