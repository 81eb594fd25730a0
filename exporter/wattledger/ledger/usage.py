"""What was used between two times, by any labels. Reports, budgets and the API all ask this."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Column, Connection, func, literal, select

from wattledger.config.price import PriceConfig
from wattledger.ledger import rows, schema, slots
from wattledger.ledger.coverage import Coverage
from wattledger.ledger.factors import Factors
from wattledger.ledger.journal import LEAST_KWH
from wattledger.ledger.schema import Gap
from wattledger.periods import DAY

Key = tuple[Any, ...]
"""The values of the labels that were grouped by."""
Filters = Mapping[str, Collection[object]]
"""For each label, the values that it may have."""

_RUN_COLUMNS = {
    "run_id": schema.runs.c.id,
    "job_id": schema.runs.c.job_id,
    "job_name": schema.runs.c.job_name,
}
COLUMNS: dict[str, Column[Any]] = _RUN_COLUMNS | {name: schema.groups.c[name] for name in schema.GROUP_LABELS}
RUNS = schema.runs.join(schema.groups, schema.groups.c.id == schema.runs.c.group_id)


class Use(Struct, gc=False):
    kwh: float = 0.0
    grams: float = 0.0
    idle_kwh: float = 0.0
    modelled_kwh: float = 0.0
    guessed_grams: float = 0.0
    """The part of `grams` that rests on the world's average."""
    first_grams: float = 0.0
    """`grams` as first booked. Where a range cuts a day, that day's changes are shared by energy."""
    facility_kwh: float = 0.0
    cost: float = 0.0
    """NaN if some of the energy has no price."""
    partial: bool = False

    def add(self, other: "Use", part: float = 1.0) -> None:
        self.kwh += other.kwh * part
        self.grams += other.grams * part
        self.idle_kwh += other.idle_kwh * part
        self.modelled_kwh += other.modelled_kwh * part
        self.guessed_grams += other.guessed_grams * part
        self.first_grams += other.first_grams * part
        self.facility_kwh += other.facility_kwh * part
        self.cost += other.cost * part
        self.partial |= other.partial


def total(uses: Collection[Use]) -> Use:
    summed = Use()
    for use in uses:
        summed.add(use)
    return summed


def conditions(filters: Filters) -> list[rows.Condition]:
    return [COLUMNS[label].in_(values) for label, values in filters.items()]


class Usage:
    """The ledger's figures, as one transaction sees them."""

    def __init__(
        self,
        connection: Connection,
        price: PriceConfig | None = None,
        reprice: bool = False,
        by_run: bool = False,
    ) -> None:
        """`price` is for energy that was booked with none, or with `reprice` for all of it.

        With `by_run`, a slot that a range cuts is divided by each run's own times in it, which takes longer.
        """
        self.connection, self._by_run = connection, by_run
        self.coverage = Coverage.load(connection)
        self._factors = Factors(connection)
        self._prices = {
            factor_set.id: price
            if reprice or factor_set.price_per_kwh is None
            else PriceConfig(factor_set.price_per_kwh, factor_set.currency)
            for factor_set in self._factors.factor_sets.values()
        }
        self.currencies: set[str] = set()
        """Those of all the costs that have been asked for."""

    def between(self, start: float, end: float, by: Sequence[str], filters: Filters) -> dict[Key, Use]:
        """Sums the use in a range. Whole days are summed in SQL, and a day that is cut by its slots."""
        uses: dict[Key, Use] = defaultdict(Use)
        if start >= end:
            return {}
        # Nothing is booked before the first use or after the last, so such an end cuts no day.
        since = start // DAY * DAY if start <= (self.coverage.first_use or 0) else start
        until = math.ceil(end / DAY) * DAY if end >= self.coverage.last_use else end
        first_day, end_day = math.ceil(since / DAY), int(until // DAY)
        day, query, keys = _select(_names_runs(by, filters), by, filters)
        whole = query.with_only_columns(*map(func.sum, _figures(day)), *keys).group_by(*keys)
        for row in self.connection.execute(whole.where(day.day >= first_day, day.day < end_day)).all():
            self._add(uses[row[7:]], row[:6], row[6])
        for cut in {int(since // DAY), math.ceil(until / DAY) - 1}:
            if not first_day <= cut < end_day:
                edges = max(since, cut * DAY), min(until, (cut + 1) * DAY)
                self._add_cut_day(uses, *edges, by, filters)
        found_uses = {key: use for key, use in uses.items() if use.kwh > LEAST_KWH}
        self._mark_partial(found_uses, start, end, by, filters)
        return found_uses

    def gaps(self, start: float, end: float, filters: Filters) -> list[Gap]:
        """Loads the gaps in a range that may concern the jobs that `filters` select."""
        gap = schema.gaps.c
        selected = select(1).select_from(RUNS).where(schema.runs.c.id == gap.run_id, *conditions(filters))
        concerns = gap.run_id.is_(None) | selected.exists()
        overlaps = gap.end_time > start, gap.start_time < end
        return rows.load(self.connection, schema.gaps, Gap, *overlaps, concerns)

    def has_gap_for_all(self, start: float, end: float) -> bool:
        gap = schema.gaps.c
        query = select(1).where(gap.run_id.is_(None), gap.end_time > start, gap.start_time < end).limit(1)
        return self.connection.scalar(query) is not None

    def _mark_partial(
        self, uses: dict[Key, Use], start: float, end: float, by: Sequence[str], filters: Filters
    ) -> None:
        gap = schema.gaps.c
        query = select(gap.run_id, *(COLUMNS[label] for label in by)).where(
            gap.run_id == schema.runs.c.id, gap.end_time > start, gap.start_time < end, *conditions(filters)
        )
        for row in self.connection.execute(query.select_from(RUNS)):
            uses.setdefault(row[1:], Use()).partial = True

    def _add(self, use: Use, figures: Sequence[float], factor_set_id: int) -> None:
        """Adds one factor set's `figures`, which are in the order of `_figures`."""
        kwh, idle_kwh, modelled_kwh, grams, live_grams, first_grams = figures
        factor_set, price = self._factors.factor_sets[factor_set_id], self._prices[factor_set_id]
        use.kwh += kwh
        use.idle_kwh += idle_kwh
        use.modelled_kwh += modelled_kwh
        use.grams += grams
        use.first_grams += first_grams
        use.facility_kwh += kwh * factor_set.pue
        if factor_set.origin == "guess":
            use.guessed_grams += grams - live_grams
        if price:
            use.cost += kwh * factor_set.pue * price.per_kwh
            self.currencies.add(price.currency)
        elif kwh > LEAST_KWH:
            use.cost = math.nan

    def _add_cut_day(
        self, uses: dict[Key, Use], start: float, end: float, by: Sequence[str], filters: Filters
    ) -> None:
        """Adds the use between two times of one day."""
        cut, cuts_a_slot = int(start // DAY), bool(start % slots.SLOT_SECONDS or end % slots.SLOT_SECONDS)
        by_run = _names_runs(by, filters) or (self._by_run and cuts_a_slot)
        day, query, keys = _select(by_run, by, filters)
        if by_run:
            times: list[Any] = [schema.runs.c.start_time, schema.runs.c.end_time]
        else:  # A group is taken to have used a slot evenly, between the ledger's first use and its last.
            times = [literal(self.coverage.first_use or 0), literal(self.coverage.last_use)]
        query = query.with_only_columns(*times, day.first_slot, day.slots, *_figures(day), *keys).where(
            day.day == cut,
            day.first_slot < math.ceil((end - cut * DAY) / slots.SLOT_SECONDS),
            func.length(day.slots)
            > (int(start % DAY // slots.SLOT_SECONDS) - day.first_slot) * slots.SLOT_BYTES,
        )
        for row in self.connection.execute(query).all():
            began, ended, first_slot, packed = row[:4]
            kwh, idle_kwh, modelled_kwh, grams, _, first_grams, factor_set_id = row[4:11]
            values = slots.unpack(packed)
            if (whole := sum(values)) <= LEAST_KWH:
                continue
            first_start = cut * DAY + first_slot * slots.SLOT_SECONDS
            inside = slots.within(values, first_start, (start, end), (began, ended))
            part, exact = sum(inside) / whole, kwh / whole
            part_grams, live_grams = (
                each * exact for each in self._factors.carbon(factor_set_id, cut, first_slot, inside)
            )
            energies = kwh * part, idle_kwh * part, modelled_kwh * part
            first_part = part_grams - (grams - first_grams) * part
            self._add(uses[row[11:]], (*energies, part_grams, live_grams, first_part), factor_set_id)


def _names_runs(by: Sequence[str], filters: Filters) -> bool:
    """Whether a question needs the runs' days. The groups' are far fewer."""
    return not _RUN_COLUMNS.keys().isdisjoint([*by, *filters])


def _figures(day: Any) -> list[Any]:
    return [day.kwh, day.idle_kwh, day.modelled_kwh, day.grams, day.live_grams, day.first_grams]


def _select(of_runs: bool, by: Sequence[str], filters: Filters) -> tuple[Any, rows.Query, list[Any]]:
    """Begins a query on the runs' days or the groups'. Returns those columns, the query, and its keys."""
    days = schema.run_days if of_runs else schema.group_days
    owners, owner_id = (RUNS, schema.runs.c.id) if of_runs else (schema.groups, schema.groups.c.id)
    joined = owners.join(days, days.c.owner_id == owner_id)
    query = select(days).select_from(joined).where(*conditions(filters))
    return days.c, query, [days.c.factor_set_id, *(COLUMNS[label] for label in by)]
