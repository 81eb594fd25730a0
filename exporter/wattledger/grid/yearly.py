"""The bundled tables: each zone's yearly intensity, and each cloud region's zone and PUE."""

import csv
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.records import EmissionFactor

_DATA = Path(__file__).parent / "data"
_ZONE_TABLES = {"zones_electricity_maps.csv": "Electricity Maps", "zones_ember.csv": "Ember"}
_REGION_TABLES = ("regions_ccf.csv", "regions.csv")  # the later one wins
# The usual slip for GB, and the small states that draw on a neighbour's grid.
SAME_GRID = {"UK": "GB", "AD": "ES", "LI": "CH", "MC": "FR", "SM": "IT", "VA": "IT"}


class Zone(Struct, frozen=True):
    code: str
    name: str
    year: int
    grams_per_kwh: float
    source: str

    @property
    def citation(self) -> str:
        return f"{self.source}, {'world ' if self.code == 'world' else ''}average of {self.year}"


class Region(Struct, frozen=True):
    zone: str
    pue: float


WORLD = Zone("world", "World average", 2024, 473.0, "Ember")


def _rows(table: str) -> Iterator[dict[str, str]]:
    with (_DATA / table).open(encoding="utf-8") as file:
        yield from csv.DictReader(line for line in file if not line.startswith("#"))


def zones() -> dict[str, Zone]:
    """Loads the bundled zones, by upper-case code."""
    return {"WORLD": WORLD} | {
        row["zone"]: Zone(row["zone"], row["name"], int(row["year"]), float(row["grams_per_kwh"]), source)
        for table, source in _ZONE_TABLES.items()
        for row in _rows(table)
    }


def regions() -> dict[str, Region]:
    """Loads the bundled regions, by `cloud/region`."""
    return {
        row["region"]: Region(row["zone"], float(row["pue"]))
        for table in _REGION_TABLES
        for row in _rows(table)
    }


def find_zone(text: str, where: str = "grid.zone") -> Zone:
    known, code = zones(), text.strip().upper().replace("_", "-")
    if zone := known.get(SAME_GRID.get(code, code)):
        return zone
    near = _near(text, {zone.code: zone.name for zone in known.values()})
    hint = ", ".join(f"{code} ({known[code.upper()].name})" for code in near)
    raise UserError(
        f"{where}: unknown zone {text[:80]!r}; "
        + (f"did you mean {hint}?" if hint else "expected a code such as DE, US-CAL-CISO or world")
    )


def region_name(text: str) -> str:
    """Returns the region in `gcp/europe-west1-b`, `aws/us-east-1a` or `azure/West Europe`."""
    return re.sub(r"(?<=\d)-?[a-z]$", "", "".join(text.lower().split()))


def find_region(text: str, where: str = "grid.cloud_region") -> Region:
    known, name = regions(), region_name(text)
    if region := known.get(name):
        return region
    hint = ", ".join(_near(name, {name: name.partition("/")[2] for name in known}))
    raise UserError(
        f"{where}: unknown region {text[:80]!r}; "
        + (f"did you mean {hint}?" if hint else "expected gcp/, aws/ or azure/ and the region's name")
    )


def _near(text: str, names: Mapping[str, str]) -> list[str]:
    """Lists the keys whose spelling, or whose name's spelling, is closest to `text`."""
    from difflib import SequenceMatcher

    wanted = text[:80].strip().lower()

    def likeness(word: str) -> float:
        contained = len(wanted) > 2 and wanted in word
        return max(SequenceMatcher(None, wanted, word).ratio(), 0.85 if contained else 0)

    scores = {key: max(likeness(key.lower()), likeness(name.lower())) for key, name in names.items()}
    floor = max(0.6, max(scores.values()) - 0.12)
    return sorted((key for key in scores if scores[key] >= floor), key=lambda key: -scores[key])[:5]


def site_factor(config: Config) -> EmissionFactor:
    """Returns this site's zone, PUE and intensity, with no live provider."""
    grid = config.grid
    region = find_region(grid.cloud_region) if grid.cloud_region else None
    named = grid.zone or (region and region.zone)
    zone = find_zone(named) if named else WORLD
    pue = config.pue or (region.pue if region else 1.0)
    if grid.intensity is not None:
        return EmissionFactor(zone.code, grid.intensity, "fixed", pue)
    return EmissionFactor(zone.code, zone.grams_per_kwh, "yearly" if named else "guess", pue)
