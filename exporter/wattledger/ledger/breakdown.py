"""Divides a period's use by labels that are not stored: the calendar, departments and factors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo

from sqlalchemy import select

from wattledger.groupings import BUNDLED_SOURCES, CALENDAR_LABELS, FACTOR_COLUMNS
from wattledger.ledger import schema
from wattledger.ledger.departments import Departments
from wattledger.ledger.factors import SlotFactors
from wattledger.ledger.slots import SLOT_SECONDS
from wattledger.ledger.usage import COLUMNS, Filters, Key, Usage, Use
from wattledger.periods import DAY, Period, period_at
from wattledger.records import UNKNOWN, UNPLACED

Row = tuple[dict[str, object], Use]

_DEFAULT_SOURCES = BUNDLED_SOURCES | {"fixed": "fixed in the config (unstated)"}
_OWNER_LABELS = ("department", "team", "user", "job_id", "job_name", "scheduler")
_SPREAD_LABELS = ("cluster", "scheduler", "team", "user")


def calendar(period: Period, by: Sequence[str], zone: tzinfo) -> Iterator[tuple[Period, dict[str, str]]]:
    """Cuts a period wherever one of the calendar labels in `by` changes."""
    kinds, start = [label for label in by if label in CALENDAR_LABELS], period.start
    while start < period.end:
        end = min([period.end, *(period_at(kind, start, zone).end for kind in kinds)])
        yield Period(start, end), _dates(start, kinds, zone)
        start = end


def _dates(moment: int, by: Sequence[str], zone: tzinfo) -> dict[str, str]:
    date = datetime.fromtimestamp(moment, zone)
    return {label: date.strftime(CALENDAR_LABELS[label]) for label in by if label in CALENDAR_LABELS}


class Breakdown:
    def __init__(self, usage: Usage, departments: Departments, zone: tzinfo) -> None:
        self._usage, self._departments, self._zone = usage, departments, zone

    def stored_filters(self, filters: Filters) -> Filters:
        """Replaces departments by their teams."""
        if "department" not in filters:
            return filters
        teams = filters.get("team") or self._usage.connection.scalars(select(schema.groups.c.team).distinct())
        inside = [team for team in teams if self._departments.of(str(team)) in filters["department"]]
        return {label: values for label, values in filters.items() if label != "department"} | {
            "team": inside
        }

    def between(
        self, period: Period, by: Sequence[str], filters: Filters, spread: bool = False
    ) -> dict[Key, Use]:
        """Like `Usage.between`, for any labels. `spread` shares out what belongs to no team and no user."""
        filters = self.stored_filters(filters)
        if not spread and set(by) <= COLUMNS.keys():
            return self._usage.between(*period, by, filters)
        uses: dict[Key, Use] = defaultdict(Use)
        for labels, use in (self._spread if spread else self._rows)(period, by, filters):
            uses[_key(labels, by)].add(use)
        return uses

    def _rows(self, period: Period, by: Sequence[str], filters: Filters) -> Iterator[Row]:
        """Yields rows that have each label of `by`. Several may have the same."""
        stored = [label for label in by if label in COLUMNS]
        stored += ["team"] * ("department" in by)
        by_factors = FACTOR_COLUMNS[0] in by
        stored += ["factor_set_id"] * by_factors
        cuts = {part.start for part, _ in calendar(period, by, self._zone)}
        starts = sorted(cuts | self._changes_of_factors(period) if by_factors else cuts)
        for start, uses in zip(
            starts, self._usage.in_parts([*starts, period.end], stored, filters), strict=False
        ):
            dates = _dates(start, by, self._zone)
            for key, use in uses.items():
                labels = dict(zip(stored, key, strict=True), **dates)
                if "department" in by:
                    labels["department"] = self._departments.of(labels["team"])
                if by_factors:
                    by_slot = self._usage.factors.on(labels["factor_set_id"], start // DAY).by_slot
                    described = _described(by_slot[start % DAY // SLOT_SECONDS])
                    labels |= dict(zip(FACTOR_COLUMNS, described, strict=True))
                yield labels, use

    def _changes_of_factors(self, period: Period) -> set[int]:
        """Finds each time inside a period at which a factor's source changes."""
        factors, edges = self._usage.factors, set()
        for factor_set in factors.factor_sets.values():
            first, last = max(period.start, factor_set.start_time), min(period.end, factor_set.end_time)
            described = None
            for day in range(int(first // DAY), int(last // DAY) + 1):
                for index, slot in enumerate(factors.on(factor_set.id, day).by_slot):
                    if described != (described := _described(slot)):
                        edges.add(day * DAY + index * SLOT_SECONDS)
        return {edge for edge in edges if period.start < edge < period.end}

    def _spread(self, period: Period, by: Sequence[str], filters: Filters) -> Iterator[Row]:
        """Gives each cluster's overhead to its jobs by their energy. It keeps its own node and factors."""
        labels = list(dict.fromkeys([*by, *_SPREAD_LABELS]))
        dates = [label for label in by if label in CALENDAR_LABELS]
        pool_labels = ["cluster", *dates]  # A date's overhead goes to the jobs of that date.
        paying_kwh: dict[Key, float] = defaultdict(float)
        for row, use in self._rows(period, [*_SPREAD_LABELS, *dates], {}):
            paying_kwh[_key(row, pool_labels)] += use.kwh * _pays(row)
        overheads: dict[Key, list[Row]] = defaultdict(list)
        places = [label for label in labels if label in _SPREAD_LABELS or label not in _OWNER_LABELS]
        for row, use in self._rows(period, places, {"team": [UNKNOWN], "user": [UNKNOWN]}):
            if _is_overhead(row):
                overheads[_key(row, pool_labels)].append((row, use))
        shares: dict[tuple[Key, Key], float] = defaultdict(float)
        owner_labels = [label for label in by if label in _OWNER_LABELS]
        for row, use in self._rows(period, labels, filters):
            whole_kwh = paying_kwh[pool := _key(row, pool_labels)]
            if whole_kwh and _pays(row):
                shares[pool, _key(row, owner_labels)] += use.kwh / whole_kwh
            if not whole_kwh or not _is_overhead(row):
                yield row, use
        for (pool, owner), share in shares.items():
            for row, overhead in overheads[pool]:
                part = Use()
                part.add(overhead, share)
                yield row | dict(zip(owner_labels, owner, strict=True)), part


def _key(row: dict[str, object], labels: Sequence[str]) -> Key:
    return tuple(row[label] for label in labels)


def _is_overhead(row: dict[str, object]) -> bool:
    return row["team"] == row["user"] == UNKNOWN and row["scheduler"] != "dataflow"


def _pays(row: dict[str, object]) -> bool:
    """Dataflow runs on none of the site's machines, and what could not be placed is no job."""
    return not _is_overhead(row) and row["scheduler"] != "dataflow" and row["team"] != UNPLACED


def _described(slot: SlotFactors) -> tuple[str, float, str, str]:
    """Gives a slot's `FACTOR_COLUMNS`."""
    price_source = UNKNOWN if slot.price_per_kwh is None else slot.price_source
    return slot.grid_zone, slot.pue, slot.intensity_source or _DEFAULT_SOURCES[slot.origin], price_source
