"""The `grid` section: where the electricity comes from."""

from wattledger.config.section import Section


class GridConfig(Section, frozen=True):
    zone: str | None = None
    cloud_region: str | None = None
    intensity: float | None = None
