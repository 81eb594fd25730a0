"""The books: every device's joules and every job's, in balance, and published only once stored."""

import logging
import math
import os
from collections.abc import Container, Mapping, Sequence
from operator import add
from pathlib import Path

import msgspec
from msgspec import Struct

from wattledger.accounting.store import DamagedError, Store
from wattledger.host import Clock
from wattledger.records import (
    NAME_WAIT_SECONDS,
    SLOTS,
    UNKNOWN,
    DeviceEnergy,
    DeviceKey,
    EpochEnergy,
    Health,
    JobName,
    Place,
    Snapshot,
)

# Ten minutes of being scraped, after the one scrape that may be counted from before the job ended.
HOLD_SECONDS = 660.0
MAX_FOLDED_TEAMS = 500
OTHER = "_other"

log = logging.getLogger("wattledger")


class _EpochLabels(Struct):
    """The part of an account that seldom changes."""

    key: str
    name: JobName
    place: Place
    opened: float
    published: bool
    ended: float | None = None
    """On the clock that runs only while we are scraped."""


class _EpochTotals(Struct, array_like=True):
    energy_uj: tuple[int, ...] = (0,) * len(SLOTS)
    period: tuple[float, float] = (math.inf, -math.inf)
    """Its first and latest use of energy."""


class _JobEpoch(Struct):
    epoch: str
    heading: _EpochLabels
    balance: _EpochTotals


class _StoreMetadata(Struct):
    """Everything but the epochs."""

    machine: dict[str, str]
    devices: tuple[DeviceEnergy, ...] = ()
    retired_uj: dict[str, int] = {}
    """By component: the energy of jobs that have left the books."""
    gap_seconds: dict[str, float] = {}
    scraped_seconds: float = 0.0
    saved: float = 0.0


class EnergyStore:
    """Post a period's energy to its devices and, equally, to its jobs; then `commit`."""

    def __init__(self, path: Path, machine: dict[str, str], max_jobs: int, clock: Clock) -> None:
        """`machine` holds facts that identify this machine; a file that denies one is another's."""
        self._store = Store(path)
        self._max_jobs = max_jobs
        self._clock = clock
        self._metadata = _StoreMetadata(machine)
        self._epochs: dict[str, _JobEpoch] = {}
        self._changes: dict[str, object] = {}
        self._folded: dict[str, str] = {}
        self._folds: dict[str, float] = {}
        """When each `_other` last had a job, on the clock that runs only while we are scraped."""
        self.checkpoints: bytes | None = None
        """The caller's JSON from the last commit before the books were opened: how far it had read."""
        self.health = Health("books", "up", f"kept in {path}")
        try:
            self._load()
        except BaseException:
            self._store.close()
            raise
        self._metadata.machine = machine
        self._open = {a.heading.key: a for a in self._epochs.values() if a.heading.ended is None}
        self._devices = {line.counter: line for line in self._metadata.devices}
        self.snapshot = self._snapshot()

    def add_device_energy(self, counter: DeviceKey, energy_uj: int, idle_uj: int) -> None:
        line = self._devices.get(counter) or DeviceEnergy(counter, 0, 0)
        self._devices[counter] = DeviceEnergy(counter, line.energy_uj + energy_uj, line.idle_uj + idle_uj)

    def add_job_energy(
        self,
        key: str,
        name: JobName,
        place: Place,
        energy_uj: Sequence[int],
        period: tuple[float, float],
        named: bool = True,
    ) -> None:
        """Add a row of `SLOTS`, used between two Unix times, to a job. An empty row only updates labels."""
        account = self._open.get(key)
        if account and (account.heading.place != place or (named and account.heading.name != name)):
            account = self._relabel(account, name, place, named)
        elif account and named and not account.heading.published:
            self._edit_labels(account).published = True
        if not any(energy_uj):
            return
        account = account or self._open_epoch(key, name, place, named)
        balance = account.balance
        balance.energy_uj = tuple(map(add, balance.energy_uj, energy_uj))
        first, last = balance.period
        balance.period = min(first, period[0]), max(last, period[1])
        self._changes[f"balance/{account.epoch}"] = balance

    def add_gap(self, reason: str, seconds: float) -> None:
        self._metadata.gap_seconds[reason] = self._metadata.gap_seconds.get(reason, 0) + seconds

    def shift_times(self, seconds: float) -> None:
        """Follow a step of the wall clock, so that every stored time stays on the clock now in force."""
        for account in self._epochs.values():
            self._edit_labels(account).opened += seconds
            first, last = account.balance.period
            account.balance.period = first + seconds, last + seconds
            self._changes[f"balance/{account.epoch}"] = account.balance

    def commit(
        self, live: Container[str], scraped_seconds: float, marks: object, last: bool = False
    ) -> Snapshot:
        """Store the postings together with `marks`, and return what may be published.

        Jobs whose keys are not in `live` are finished. `scraped_seconds` is how long we have been scraped
        since the last commit. After a `last` commit nobody will wait for names. If the disk fails, the
        postings are kept for the next commit and the snapshot stays as it was.
        """
        now = self._clock.unix()
        if self.health.state == "up":  # or scrapers saw an old snapshot, without the jobs that ended since
            self._metadata.scraped_seconds += scraped_seconds
        if self._folded:
            self._folded = {key: into for key, into in self._folded.items() if key in live}
            self._changes["folded"] = self._folded or None
        # A fold outlasts a lull, or each brief job would open another epoch, without bound.
        scraped = self._metadata.scraped_seconds
        self._folds = {key: used for key, used in self._folds.items() if scraped - used < HOLD_SECONDS}
        self._folds |= dict.fromkeys(self._folded.values(), scraped)
        for account in list(self._epochs.values()):
            heading = account.heading
            if heading.ended is not None:
                if scraped - heading.ended >= HOLD_SECONDS:
                    self._retire(account)
            elif heading.key not in live and heading.key not in self._folds:
                self._finish(account)
            elif not heading.published and (last or abs(now - heading.opened) >= NAME_WAIT_SECONDS):
                self._edit_labels(account).published = True
        self._metadata.devices = tuple(self._devices.values())
        self._metadata.saved = now
        self._changes |= {"cover": self._metadata, "marks": marks}
        if self._save():
            self.snapshot = self._snapshot()
        return self.snapshot

    def close(self) -> None:
        self._store.close()

    def _open_epoch(self, key: str, name: JobName, place: Place, named: bool) -> _JobEpoch:
        full = len(self._epochs) >= self._max_jobs and name.scheduler != "node"
        if full or key in self._folded:
            # A job stays folded for life: part of its energy under its own name would pass for the whole.
            for team in (name.team, UNKNOWN):
                into = f"{place.node}/{OTHER}/{team}"
                if into in self._open or len(self._epochs) < self._max_jobs + MAX_FOLDED_TEAMS:
                    break
            self._folded[key], self._folds[into] = into, self._metadata.scraped_seconds
            fold = self._open.get(into)
            if fold and fold.heading.place == place:
                return fold
            if fold:
                self._finish(fold)
            key, name, named = into, JobName(name.scheduler, into, OTHER, team), True
        heading = _EpochLabels(key, name, place, self._clock.unix(), named)
        account = _JobEpoch(os.urandom(8).hex(), heading, _EpochTotals())
        self._epochs[account.epoch] = self._open[key] = account
        self._edit_labels(account)
        return account

    def _relabel(self, account: _JobEpoch, name: JobName, place: Place, named: bool) -> _JobEpoch | None:
        if account.heading.published:
            self._finish(account)
            return None
        heading = self._edit_labels(account)
        heading.name, heading.place, heading.published = name, place, named
        return account

    def _edit_labels(self, account: _JobEpoch) -> _EpochLabels:
        self._changes[f"heading/{account.epoch}"] = account.heading
        return account.heading

    def _finish(self, account: _JobEpoch) -> None:
        heading = self._edit_labels(account)
        heading.published, heading.ended = True, self._metadata.scraped_seconds
        del self._open[heading.key]

    def _retire(self, account: _JobEpoch) -> None:
        _add_by_component(self._metadata.retired_uj, account.balance.energy_uj)
        del self._epochs[account.epoch]
        self._changes |= {f"heading/{account.epoch}": None, f"balance/{account.epoch}": None}

    def _snapshot(self) -> Snapshot:
        lines = tuple(
            EpochEnergy(
                account.epoch,
                account.heading.key,
                account.heading.name,
                account.heading.place,
                account.balance.energy_uj,
                *account.balance.period,
                account.heading.ended is not None,
            )
            for account in self._epochs.values()
            if account.heading.published
        )
        return Snapshot(self._metadata.devices, lines, dict(self._metadata.gap_seconds), self._metadata.saved)

    def _save(self) -> bool:
        try:
            try:
                self._store.save(self._changes, self._metadata)
            except DamagedError as error:
                # Memory holds everything, so nothing is lost.
                for account in self._epochs.values():
                    self._changes[f"balance/{account.epoch}"] = account.balance
                    self._edit_labels(account)
                log.error("%s is damaged (%s); writing it anew", self._store.path, error)
                self._store.set_aside()
                self._store.save(self._changes, self._metadata)
        except (OSError, DamagedError) as error:
            remedy = "Free some space or mend the disk. Counters stand still until then, and catch up after."
            self.health = Health("books", "down", f"cannot write {self._store.path}: {error}", remedy)
            return False
        self._changes = {}
        self.health = Health("books", "up", f"kept in {self._store.path}")
        return True

    def _load(self) -> None:
        try:
            rows = self._store.load()
            if not rows:
                return
            cover, epochs = _decode(rows)
            folded = msgspec.json.decode(rows.get("folded", b"{}"), type=dict[str, str])
        except (DamagedError, msgspec.DecodeError, KeyError) as error:
            kept = self._store.set_aside()
            log.error(
                "%s is damaged (%s); kept as %s. Jobs go on in new epochs.", self._store.path, error, kept
            )
            self._salvage()
            return
        if self._is_ours(cover):
            self._metadata, self._epochs, self.checkpoints = cover, epochs, rows.get("marks")
            self._folded = folded
        else:
            kept = self._store.set_aside()
            log.warning("%s is from another machine or node name; kept as %s", self._store.path, kept)

    def _is_ours(self, cover: _StoreMetadata) -> bool:
        return all(cover.machine.get(fact, value) == value for fact, value in self._metadata.machine.items())

    def _salvage(self) -> None:
        """Device counters have no epoch, so they go on from the copy beside the database."""
        try:
            cover = msgspec.json.decode(self._store.note, type=_StoreMetadata)
        except msgspec.DecodeError:
            self.add_gap("lost_state", 1)  # for how long is not known
            return
        if self._is_ours(cover):
            cover.retired_uj = _device_totals(cover.devices)
            self._metadata = cover
            self.add_gap("lost_state", max(1, self._clock.unix() - cover.saved))


def _decode(rows: Mapping[str, bytes]) -> tuple[_StoreMetadata, dict[str, _JobEpoch]]:
    decode = msgspec.json.decode
    cover = decode(rows["cover"], type=_StoreMetadata)
    epochs = {}
    job_totals = dict(cover.retired_uj)
    for name, value in rows.items():
        kind, _, epoch = name.partition("/")
        if kind == "heading":
            balance = decode(rows[f"balance/{epoch}"], type=_EpochTotals)
            epochs[epoch] = _JobEpoch(epoch, decode(value, type=_EpochLabels), balance)
            _add_by_component(job_totals, balance.energy_uj)
    # SQLite has no checksums, but a changed digit unbalances the books.
    if job_totals != _device_totals(cover.devices):
        raise DamagedError("jobs and devices do not balance")
    return cover, epochs


def _add_by_component(totals: dict[str, int], energy_uj: Sequence[int]) -> None:
    for (component, _), part in zip(SLOTS, energy_uj, strict=False):
        if part:
            totals[component] = totals.get(component, 0) + part


def _device_totals(devices: Sequence[DeviceEnergy]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for line in devices:
        if line.energy_uj:
            totals[line.counter.component] = totals.get(line.counter.component, 0) + line.energy_uj
    return totals
