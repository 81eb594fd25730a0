"""Turns energy into carbon, and prices it again when a live intensity arrives late or is revised."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import mul

from sqlalchemy import Connection, bindparam, func, select, update

from wattledger.ledger import rows, schema, slots
from wattledger.ledger.schema import Day, FactorSet, Intensity
from wattledger.ledger.slots import SLOT_SECONDS, SLOTS_PER_DAY
from wattledger.periods import DAY

SCRAPED = "prometheus"
"""The source of an intensity that was read from the collector's own gauge in Prometheus."""
HELD = "prometheus, held"
"""The same, standing in for a later slot in which the gauge was not scraped."""
HELD_BY_PROVIDER = "provider, held"
"""A provider's last value, standing in for a later slot for which it has given none."""
_RANKS = {HELD: 0, SCRAPED: 1, HELD_BY_PROVIDER: 1}
_PROVIDER_RANK = 2


class Factors:
    """The factor_sets and live intensities, as one transaction sees them."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.factor_sets = {row.id: row for row in rows.load(connection, schema.factor_sets, FactorSet)}
        self._live: dict[tuple[str, int], tuple[list[float], list[float]] | None] = {}

    def carbon(self, factor_set_id: int, day: int, first: int, kwh: Sequence[float]) -> tuple[float, float]:
        """Prices the slots from `first` on. Returns their grams, and the part with a live intensity."""
        factor_set = self.factor_sets[factor_set_id]
        if not (live := self._live_on(factor_set.grid_zone, day)):
            return sum(kwh) * factor_set.pue * factor_set.grams_per_kwh, 0.0
        intensities, lacking = live
        live_grams = sum(map(mul, kwh, intensities[first:])) * factor_set.pue
        other_kwh = sum(map(mul, kwh, lacking[first:])) if lacking else 0
        return live_grams + other_kwh * factor_set.pue * factor_set.grams_per_kwh, live_grams

    def _live_on(self, zone: str, day: int) -> tuple[list[float], list[float]] | None:
        """Returns each slot's live intensity or zero, and a 1 for each slot that has none, if any."""
        if (zone, day) not in self._live:
            intensities, lacking = [0.0] * SLOTS_PER_DAY, [1.0] * SLOTS_PER_DAY
            found = _stored(self._connection, zone, day * DAY, (day + 1) * DAY - 1)
            for row in found:
                index = int(row.start_time % DAY // SLOT_SECONDS)
                intensities[index], lacking[index] = row.grams_per_kwh, 0.0
            self._live[zone, day] = (intensities, lacking if any(lacking) else []) if found else None
        return self._live[zone, day]


def store_intensities(connection: Connection, zone: str, found: Mapping[int, tuple[float, str]]) -> None:
    """Stores an intensity and its source by each slot's start, and reprices what has changed."""
    if not found:
        return
    stored = {row.start_time: row for row in _stored(connection, zone, min(found), max(found))}
    changed = []
    first_repriced: dict[int, int] = {}
    for start, (grams_per_kwh, source) in sorted(found.items()):
        new, old = Intensity(zone, start, grams_per_kwh, source), stored.get(start)
        if new != old and (old is None or _rank(source) >= _rank(old.source)):
            changed.append(new)
            if old is None or old.grams_per_kwh != grams_per_kwh:
                first_repriced.setdefault(start // DAY, start % DAY // SLOT_SECONDS)
    rows.store(connection, schema.intensities, changed)
    if first_repriced:
        factors = Factors(connection)
        for day, first_slot in first_repriced.items():
            _reprice(connection, factors, zone, day, first_slot)


def first_slot_without_provider(connection: Connection, zone: str, start: float, end: float) -> int | None:
    table = schema.intensities.c
    query = select(table.start_time).where(
        table.grid_zone == zone,
        table.start_time.between(slots.slot_start(start), end),
        table.source.not_in(_RANKS),
    )
    known = set(connection.scalars(query))
    wanted = range(slots.slot_start(start), int(end), SLOT_SECONDS)
    return next((moment for moment in wanted if moment not in known), None)


def _rank(source: str) -> int:
    return _RANKS.get(source, _PROVIDER_RANK)


def _stored(connection: Connection, zone: str, first: float, last: float) -> list[Intensity]:
    table = schema.intensities
    return rows.load(
        connection, table, Intensity, table.c.grid_zone == zone, table.c.start_time.between(first, last)
    )


def _reprice(connection: Connection, factors: Factors, zone: str, day: int, first_slot: int) -> None:
    in_zone = [row.id for row in factors.factor_sets.values() if row.grid_zone == zone]
    run_changes: dict[int, float] = defaultdict(float)
    for table in (schema.group_days, schema.run_days):
        reaches_it = func.length(table.c.slots) > (first_slot - table.c.first_slot) * slots.SLOT_BYTES
        of_zone = table.c.factor_set_id.in_(in_zone)
        found = rows.load(connection, table, Day, table.c.day == day, of_zone, reaches_it)
        for row in found:
            values = slots.unpack(row.slots)
            grams, live_grams = factors.carbon(row.factor_set_id, day, row.first_slot, values)
            exact = row.kwh / (sum(values) or 1)
            if table is schema.run_days:
                run_changes[row.owner_id] += grams * exact - row.grams
            row.grams, row.live_grams = grams * exact, live_grams * exact
        rows.store(connection, table, found)
    if run_changes:
        runs = schema.runs.c
        changes = [{"run": run_id, "change": change} for run_id, change in run_changes.items()]
        update_run = update(schema.runs).where(runs.id == bindparam("run"))
        connection.execute(update_run.values(grams=runs.grams + bindparam("change")), changes)
