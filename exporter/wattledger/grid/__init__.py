"""Grid carbon intensity: the bundled yearly figures, and one module for each live provider."""

from wattledger.grid.yearly import site_factor

__all__ = ["site_factor"]
