"""Gathers one transaction's postings, and adds them to the runs, groups and days that they concern."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from msgspec import Struct, structs
from sqlalchemy import Connection, Table

from wattledger.config.price import PriceConfig
from wattledger.ledger import rows, schema, slots
from wattledger.ledger.coverage import Coverage, earliest
from wattledger.ledger.factors import Factors
from wattledger.ledger.schema import Counted, Day, Epoch, FactorSet, Group, Run
from wattledger.periods import HOUR
from wattledger.records import JOULES_PER_KWH, EmissionFactor, JobName, Place

RUN_PAUSE_SECONDS = 6 * HOUR
"""After a longer pause, a job with the same labels is another run."""
_OFF_SHOW_SECONDS = 5 * HOUR
"""A dashboard looks back six hours for a counter's earlier value. After this long, it starts anew."""
LEAST_KWH = 1e-13
"""Below a microjoule there is only the noise of adding and taking back."""

UNATTRIBUTED = "_unattributed"
"""The `job_name` of energy that a node metered for jobs that were never scraped."""

EpochKey = tuple[str, str]
"""An epoch's id and its node."""


class Posting(Struct, gc=False):
    """Joules, used evenly between two times."""

    start: float
    end: float
    joules: float
    idle_joules: float = 0.0
    modelled_joules: float = 0.0

    def part(self, start: float, end: float) -> "Posting":
        share = (end - start) / (self.end - self.start) if self.end > self.start else 1
        return Posting(
            start, end, self.joules * share, self.idle_joules * share, self.modelled_joules * share
        )


class _Posted(Struct, gc=False):
    """One run's new energy in one day."""

    first_slot: int = 0
    slots: list[float] = []
    idle_kwh: float = 0.0
    modelled_kwh: float = 0.0


class Journal:
    def __init__(self, connection: Connection, now: float, price: PriceConfig | None) -> None:
        """`price` is the collector's own, which outranks what the nodes publish."""
        self.connection, self._now, self._price = connection, now, price
        self.coverage = Coverage.load(connection)
        self.epochs: dict[EpochKey, Epoch] = {}
        self._factors = Factors(connection)
        self._factor_set_ids = {
            structs.astuple(row)[1:-2]: row.id for row in self._factors.factor_sets.values()
        }
        self._groups = {group.id: group for group in rows.load(connection, schema.groups, Group)}
        self._group_ids = {
            tuple(getattr(group, label) for label in schema.GROUP_LABELS): group.id
            for group in self._groups.values()
        }
        self._run_ids = count(rows.next_id(connection, schema.runs))
        self._runs: dict[int, Run] = {}
        self._runs_by_job: dict[str, list[Run]] = {}
        self._posted: dict[tuple[int, int, int, bool], _Posted] = defaultdict(_Posted)

    def load_epochs(self, keys: Iterable[EpochKey]) -> None:
        """Puts those that are known into `epochs`, and keeps their runs on show."""
        wanted = set(keys) - self.epochs.keys()
        found = rows.load_among(self.connection, schema.epochs.c.epoch, {key[0] for key in wanted}, Epoch)
        found = [epoch for epoch in found if (epoch.epoch, epoch.node) in wanted]
        self.epochs |= {(epoch.epoch, epoch.node): epoch for epoch in found}
        run_ids = {epoch.run_id for epoch in found} - self._runs.keys()
        for run in rows.load_among(self.connection, schema.runs.c.id, run_ids, Run):
            self._take(run)

    def open_epoch(self, epoch: str, name: JobName, place: Place, start: float) -> Epoch:
        opened = Epoch(epoch, place.node, self.run_at(name, place, start).id, None, start, start)
        self.epochs[epoch, place.node] = opened
        return opened

    def run_at(self, name: JobName, place: Place, moment: float) -> Run:
        """Finds the run of this job that was going on at about that time, or else opens one."""
        labels = place.cluster, name.scheduler, name.team, name.user, place.grid_zone
        if labels not in self._group_ids:
            group_id = self._group_ids[labels] = max(self._groups, default=0) + 1
            self._groups[group_id] = Group(group_id, *labels)
        group_id = self._group_ids[labels]
        if name.job_id not in self._runs_by_job:
            stored = rows.load(self.connection, schema.runs, Run, schema.runs.c.job_id == name.job_id)
            self._runs_by_job[name.job_id] = stored
        runs = self._runs_by_job[name.job_id]
        for run in (self._runs.get(run.id, run) for run in reversed(runs)):
            near = run.start_time - RUN_PAUSE_SECONDS <= moment <= run.end_time + RUN_PAUSE_SECONDS
            if near and (run.group_id, run.job_name) == (group_id, name.job_name):
                return self._take(run)
        runs.append(Run(next(self._run_ids), group_id, name.job_id, name.job_name, moment, moment, self._now))
        return self._take(runs[-1])

    def factor_set_id(
        self, cluster: str, factor: EmissionFactor, price: PriceConfig | None, source: str
    ) -> int:
        price = self._price or price
        per_kwh, currency = (price.per_kwh, price.currency) if price else (None, "")
        factors = cluster, factor.grid_zone, factor.pue, factor.grams_per_kwh, factor.origin
        if (key := (*factors, per_kwh, currency, source)) not in self._factor_set_ids:
            new_id = self._factor_set_ids[key] = max(self._factors.factor_sets, default=0) + 1
            self._factors.factor_sets[new_id] = FactorSet(
                new_id, *factors, per_kwh, currency, source, self._now, 0
            )
        return self._factor_set_ids[key]

    def post(self, run_id: int, factor_set_id: int, energy: Posting, counted: bool) -> None:
        """Adds energy to a run. If it is `counted`, it reaches the published counters too."""
        start, end = energy.start, energy.end
        run, factor, coverage = self._runs[run_id], self._factors.factor_sets[factor_set_id], self.coverage
        run.start_time, run.end_time = min(run.start_time, start), max(run.end_time, end)
        factor.start_time, factor.end_time = min(factor.start_time, start), max(factor.end_time, end)
        coverage.first_use = min(coverage.first_use or start, start)
        coverage.last_use = max(coverage.last_use, end)
        if counted and run.started is None:
            run.started = int(start)
            coverage.counted_from = earliest(coverage.counted_from, start)
        for day, first, kwh in slots.spread(start, end, energy.joules / JOULES_PER_KWH):
            posted = self._posted[day, run_id, factor_set_id, counted]
            posted.first_slot = slots.add_to(posted.slots, posted.first_slot, kwh, first)
            kwh_per_joule = sum(kwh) / energy.joules
            posted.idle_kwh += energy.idle_joules * kwh_per_joule
            posted.modelled_kwh += energy.modelled_joules * kwh_per_joule

    def save(self) -> None:
        connection = self.connection
        by_day: dict[int, list[tuple[int, int, bool]]] = defaultdict(list)
        for day, run_id, factor_set_id, counted in self._posted:
            by_day[day].append((run_id, factor_set_id, counted))
        changed_groups = {self._runs[key[1]].group_id for key in self._posted}
        changed_groups |= {run.group_id for run in self._runs.values() if not run.kwh}
        for day, keys in by_day.items():
            self._save_day(day, keys)
        rows.store(connection, schema.groups, [self._groups[group_id] for group_id in changed_groups])
        rows.store(connection, schema.factor_sets, self._factors.factor_sets.values())
        rows.store(connection, schema.runs, self._runs.values())
        rows.store(connection, schema.epochs, self.epochs.values())
        self.coverage.store(connection)

    def _take(self, run: Run) -> Run:
        if self._now - run.read_time > _OFF_SHOW_SECONDS:
            run = structs.replace(run, **structs.asdict(Counted()))
        run.read_time = self._now
        self._runs[run.id] = run
        return run

    def _save_day(self, day: int, keys: list[tuple[int, int, bool]]) -> None:
        run_ids = {run_id for run_id, _, _ in keys}
        run_days = _Days(self.connection, schema.run_days, day, run_ids)
        group_days = _Days(self.connection, schema.group_days, day, {self._runs[i].group_id for i in run_ids})
        for run_id, factor_set_id, counted in keys:
            posted, run = self._posted.pop((day, run_id, factor_set_id, counted)), self._runs[run_id]
            group, kwh = self._groups[run.group_id], sum(posted.slots)
            grams, live_grams = self._factors.carbon(factor_set_id, day, posted.first_slot, posted.slots)
            run.kwh, run.grams = run.kwh + kwh, run.grams + grams
            if run.kwh < LEAST_KWH:
                run.kwh = run.grams = 0.0
            for days, owner_id in ((run_days, run_id), (group_days, group.id)):
                row = days.add(owner_id, factor_set_id, posted)
                row.kwh += kwh
                row.grams += grams
                row.live_grams += live_grams
                if run.job_name != UNATTRIBUTED:
                    row.first_grams += grams
            if counted:
                group.started = group.started or int(self._now)
                other_grams = f"counted_{self._factors.factor_sets[factor_set_id].origin}_grams"
                for counters in (run, group):
                    counters.counted_kwh += kwh
                    counters.counted_idle_kwh += posted.idle_kwh
                    counters.counted_modelled_kwh += posted.modelled_kwh
                    counters.counted_live_grams += live_grams
                    setattr(counters, other_grams, getattr(counters, other_grams) + grams - live_grams)
        run_days.store()
        group_days.store()


class _Days:
    """Some owners' rows of one day, with their slots unpacked while they are added to."""

    def __init__(self, connection: Connection, table: Table, day: int, owner_ids: set[int]) -> None:
        self._connection, self._table, self._day = connection, table, day
        found = rows.load_among(connection, table.c.owner_id, owner_ids, Day, table.c.day == day)
        self._rows = {(row.owner_id, row.factor_set_id): row for row in found}
        self._slots: dict[tuple[int, int], list[float]] = {}

    def add(self, owner_id: int, factor_set_id: int, posted: _Posted) -> Day:
        key = owner_id, factor_set_id
        row = self._rows.get(key) or self._rows.setdefault(key, Day(self._day, *key))
        values = self._slots.get(key) or self._slots.setdefault(key, slots.unpack(row.slots))
        row.first_slot = slots.add_to(values, row.first_slot, posted.slots, posted.first_slot)
        row.idle_kwh += posted.idle_kwh
        row.modelled_kwh += posted.modelled_kwh
        return row

    def store(self) -> None:
        for key, values in self._slots.items():
            self._rows[key].slots = slots.pack(values)
        rows.store(self._connection, self._table, [self._rows[key] for key in self._slots])
