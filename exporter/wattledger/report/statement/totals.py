"""What the statement asks, and its sums.

Every figure is summed from the rows of one answer. So they agree, whatever the ledger books meanwhile.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from msgspec import Struct, structs

from wattledger.groupings import CALENDAR_LABELS, columns_of
from wattledger.records import UNKNOWN, UNNAMED, UNPLACED

Document = Mapping[str, Any]
"""As the API gives it, or one of its rows."""
Key = tuple[Any, ...]


class Sum(Struct):
    """A figure that is unknown is None."""

    kwh: float
    facility_kwh: float
    grams: float
    market_grams: float | None
    embodied_grams: float | None
    cost: float | None
    measured_kwh: float
    modelled_kwh: float
    imported_kwh: float
    estimates_embodied: bool
    partial: bool

    @property
    def measured_share(self) -> float | None:
        return self.measured_kwh / self.kwh if self.kwh else None


def groupings(chosen: Sequence[str]) -> list[str]:
    """Returns the `by` to ask with, for the user's own, which may be empty."""
    return [*_shown(chosen), "cluster", "factors"]


def _shown(chosen: Sequence[str]) -> list[str]:
    words = [word for word in dict.fromkeys(chosen) if word != "factors"] or ["department", "team"]
    return [*words, "month"] if CALENDAR_LABELS.keys().isdisjoint(words) else words


class PeriodTotals:
    def __init__(self, chosen: Sequence[str], report: Document) -> None:
        """`report` is the answer for `groupings(chosen)`."""
        self.report = report
        self._rows: list[Document] = report["rows"]
        self.dates = [word for word in _shown(chosen) if word in CALENDAR_LABELS]
        self.owner_words = [word for word in _shown(chosen) if word not in CALENDAR_LABELS]
        self.lists_teams = False
        """Whether departments were our own choice, so that their teams get a table too."""
        if set(chosen) <= {"factors"}:
            self.lists_teams = bool(self.values("department") - {UNKNOWN, UNNAMED, UNPLACED})
            self.owner_words = ["department" if self.lists_teams else "team"]
        self.owners = columns_of(self.owner_words)
        self.total = structs.replace(_add(self._rows), partial=report["partial"])

    def values(self, label: str) -> set[Any]:
        return {row[label] for row in self._rows if label in row}

    def by(self, labels: Sequence[str]) -> dict[Key, Sum]:
        """Sums the rows. Owners, which must come first, are in the order of their carbon."""
        found: dict[Key, list[Document]] = defaultdict(list)
        for row in self._rows:
            found[tuple(row[label] for label in labels)].append(row)
        sums = {key: _add(rows) for key, rows in found.items()}
        depth = sum(label in (*self.owners, "team") for label in labels)
        # Teams stay together under their department.
        lengths = range(1, depth + 1) if self.lists_teams else [depth]
        grams: dict[Key, float] = defaultdict(float)
        for (key, each), length in product(sums.items(), lengths):
            grams[key[:length]] += each.grams

        def rank(key: Key) -> Key:
            return [(-grams[key[:length]], key[:length]) for length in lengths], key

        return {key: sums[key] for key in sorted(sums, key=rank)}


def _add(rows: Sequence[Document]) -> Sum:
    def whole(field: str) -> float | None:
        values = [row[field] for row in rows]
        return None if None in values or not values else sum(values)

    def kwh_of(share: str) -> float:
        return _known(row["kwh"] * (row[share] or 0) for row in rows)

    has_embodied = any(row["embodied_grams"] is not None for row in rows)
    return Sum(
        kwh=_known(row["kwh"] for row in rows),
        facility_kwh=_known(row["facility_kwh"] for row in rows),
        grams=_known(row["grams"] for row in rows),
        market_grams=whole("market_grams"),
        # As in the API, this is the part that is known. A note says how much energy has none.
        embodied_grams=_known(row["embodied_grams"] for row in rows) if has_embodied else None,
        cost=whole("cost"),
        measured_kwh=kwh_of("measured_share"),
        modelled_kwh=kwh_of("modelled_share"),
        imported_kwh=kwh_of("estimated_share"),
        estimates_embodied=any(row["embodied_estimated_share"] for row in rows),
        partial=any(row["partial"] for row in rows),
    )


def _known(values: Iterable[float | None]) -> float:
    return sum(filter(None, values))
