"""Grid carbon intensity: the bundled yearly figures, and one module for each live provider."""

from wattledger.grid.yearly import tariff

__all__ = ["tariff"]
