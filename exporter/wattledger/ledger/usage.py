"""What was used between two times, by any labels. Reports, budgets and the API all ask this."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from operator import mul
from typing import Any

from msgspec import Struct
from sqlalchemy import Column, Connection, FromClause, func, select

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
        self, connection: Connection, price: PriceConfig | None = None, reprice: bool = False
    ) -> None:
        """`price` is for energy that was booked with none, or with `reprice` for all of it."""
        self.connection = connection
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
        """Whole days are summed in SQL. A day that the range cuts is divided by its slots."""
        uses: dict[Key, Use] = defaultdict(Use)
        if start >= end:
            return {}
        days, source = _source((*by, *filters))
        day = days.c
        keys = [day.factor_set_id, *(COLUMNS[label] for label in by)]
        figures = day.kwh, day.idle_kwh, day.modelled_kwh, day.grams, day.live_grams, day.first_grams
        # Nothing is booked before the first use or after the last, so such an end cuts no day.
        first_day = (
            int(start // DAY)
            if start <= slots.slot_start(self.coverage.first_use or 0)
            else math.ceil(start / DAY)
        )
        end_day = math.ceil(end / DAY) if end >= self.coverage.last_use else int(end // DAY)

        def query(*columns: Any) -> rows.Query:
            return select(*columns, *keys).select_from(source).where(*conditions(filters))

        whole = query(*map(func.sum, figures)).where(day.day >= first_day, day.day < end_day).group_by(*keys)
        for row in self.connection.execute(whole).all():
            self._add(uses[row[7:]], *row[:7])
        for cut in {int(start // DAY), math.ceil(end / DAY) - 1}:
            if not first_day <= cut < end_day:
                weights = slots.weights(cut, start, end, self.coverage.last_use)
                found = query(day.first_slot, day.slots, *figures).where(
                    day.day == cut, *_overlap(day, weights)
                )
                for row in self.connection.execute(found).all():
                    self._add_part(uses[row[9:]], cut, weights, *row[:9])
        found_uses = {key: use for key, use in uses.items() if use.kwh > LEAST_KWH}
        self._mark_partial(found_uses, start, end, by, filters)
        return found_uses

    def gaps(self, start: float, end: float, filters: Filters) -> list[Gap]:
        """Those in a range that may concern the jobs that `filters` select."""
        gap = schema.gaps.c
        selected = select(1).select_from(RUNS).where(schema.runs.c.id == gap.run_id, *conditions(filters))
        concerns = gap.run_id.is_(None) | selected.exists()
        return rows.load(
            self.connection, schema.gaps, Gap, gap.end_time > start, gap.start_time < end, concerns
        )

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

    def _add(
        self,
        use: Use,
        kwh: float,
        idle_kwh: float,
        modelled_kwh: float,
        grams: float,
        live_grams: float,
        first_grams: float,
        factor_set_id: int,
    ) -> None:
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

    def _add_part(
        self, use: Use, day: int, weights: list[float], first_slot: int, packed: bytes, *row: Any
    ) -> None:
        kwh, idle_kwh, modelled_kwh, grams, _, first_grams, factor_set_id = row
        values = slots.unpack(packed)
        inside = list(map(mul, values, weights[first_slot:]))
        if (whole := sum(values)) <= LEAST_KWH:
            return
        part, exact = sum(inside) / whole, kwh / whole
        part_grams, live_grams = self._factors.carbon(factor_set_id, day, first_slot, inside)
        first_part = part_grams * exact - (grams - first_grams) * part
        self._add(
            use,
            kwh * part,
            idle_kwh * part,
            modelled_kwh * part,
            part_grams * exact,
            live_grams * exact,
            first_part,
            factor_set_id,
        )


def _source(labels: Collection[str]) -> tuple[FromClause, FromClause]:
    """The smaller table of days that can answer for these labels, and that table joined to them."""
    if not _RUN_COLUMNS.keys() & labels:
        days = schema.group_days
        return days, days.join(schema.groups, schema.groups.c.id == days.c.owner_id)
    days = schema.run_days
    joined = days.join(schema.runs, schema.runs.c.id == days.c.owner_id)
    return days, joined.join(schema.groups, schema.groups.c.id == schema.runs.c.group_id)


def _overlap(day: Any, weights: list[float]) -> list[rows.Condition]:
    """Leaves out the rows whose slots all lie outside a range."""
    inside = [index for index, weight in enumerate(weights) if weight] or [-1]
    return [
        day.first_slot <= inside[-1],
        func.length(day.slots) > (inside[0] - day.first_slot) * slots.SLOT_BYTES,
    ]
