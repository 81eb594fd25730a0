"""The user's own timeline: a CSV file of times and intensities, for one zone or several."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from wattledger.config.grid import MAX_GRAMS_PER_KWH, ProviderConfig
from wattledger.errors import UserError
from wattledger.grid.provider import ProviderError
from wattledger.grid.timeline import IntensitySpan
from wattledger.grid.yearly import find_zone
from wattledger.periods import DAY, HOUR
from wattledger.sheets import Column, Sheet, read_sheet

_BASES = {"lifecycle": r"life ?cycle|\blca\b", "direct": r"\bdirect\b"}
_ZONE = Column("zone", (r"^(grid )?zone (id|key|code)$", r"^(grid )?zone$"), required=False)
_ANY_ZONE = ""
_IN_GRAMS = r"\bg(rams?|co2\w*)?\b|mwh"


class CsvTimeline:
    name = "csv"
    remote = False
    refresh_seconds: float = 5
    max_range_seconds = float("inf")

    def __init__(self, config: ProviderConfig, timezone: str) -> None:
        self._path, self._timezone, self._wanted = Path(config.file or ""), timezone, config.basis
        self._version: object = None
        self._load()

    @property
    def zones(self) -> list[str]:
        """Lists the zones that the file itself names."""
        return [zone for zone in self._spans if zone != _ANY_ZONE]

    def covers(self, zone: str) -> bool:
        return zone in self._spans or _ANY_ZONE in self._spans

    def recent(self, zone: str, now: float) -> list[IntensitySpan]:
        try:
            self._load()
        except UserError as error:
            raise ProviderError(str(error), "Mend the file; it is read again when it changes.") from None
        return self._spans.get(zone) or self._spans.get(_ANY_ZONE, [])

    def between(self, zone: str, start: float, end: float) -> list[IntensitySpan]:
        return self.recent(zone, end)

    def _load(self) -> None:
        try:
            status = self._path.stat()
        except OSError as error:
            raise UserError(f"{self._path}: {error.strerror}") from None
        if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) == self._version:
            return
        wanted = _BASES[self._wanted or "lifecycle"]
        patterns = wanted, "intensit", r"co2|carbon|gram|kwh|direct|life|^value$"
        sheet = read_sheet(self._path, [Column("intensity", patterns), _ZONE])
        heading = re.sub(r"[_-]", " ", sheet.headings["intensity"].lower())
        stated = next((basis for basis, pattern in _BASES.items() if re.search(pattern, heading)), None)
        if stated and self._wanted not in (stated, None):
            raise UserError(f"{self._path}: it holds {stated} figures, but `basis` is {self._wanted}")
        self._spans = {zone: _spans(rows) for zone, rows in self._rows(sheet, heading).items()}
        self.basis: str = stated or self._wanted or "unstated"
        self._version = version

    def _rows(self, sheet: Sheet, heading: str) -> dict[str, dict[float, float | None]]:
        scale = _scale(heading)
        values = sheet.numbers("intensity", MAX_GRAMS_PER_KWH / scale)
        if scale == 1 and 0 < max(value or 0 for value in values) < 2 and not re.search(_IN_GRAMS, heading):
            raise UserError(f"{self._path}: are these g/kWh or kg/kWh? Put the unit in the heading")
        names = sheet.cells.get("zone")
        codes = {name: find_zone(name, str(self._path)).code for name in set(names or ())}
        zones: dict[str, dict[float, float | None]] = defaultdict(dict)
        for row, (moment, value) in enumerate(zip(sheet.times(self._timezone), values, strict=True)):
            if moment < 365 * DAY:
                raise sheet.error(row, "the time needs a date")
            grams = value and value * scale
            if zones[codes[names[row]] if names else _ANY_ZONE].setdefault(moment, grams) != grams:
                raise sheet.error(row, "an earlier line has another intensity for this time")
        return zones


def _scale(heading: str) -> float:
    """Returns the factor that turns the heading's unit into g/kWh."""
    grams = {r"\blbs?": 453.59237, r"\bkg": 1000, r"\bt(onnes?|co2\w*)?\b": 1e6}
    mass = next((factor for pattern, factor in grams.items() if re.search(pattern, heading)), 1)
    return mass / (1000 if "mwh" in heading else 1)


def _spans(rows: dict[float, float | None]) -> list[IntensitySpan]:
    """Turns rows into spans. Each lasts until the next, and the last as long as most others do."""
    starts = sorted(rows)
    step = median_low([after - before for before, after in pairwise(starts)] or [HOUR])
    return [
        IntensitySpan(start, end, grams)
        for start, end in pairwise([*starts, starts[-1] + step])
        if (grams := rows[start]) is not None
    ]
