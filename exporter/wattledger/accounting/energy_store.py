"""Keeps the node's energy counters, by device and by job epoch. A value is published only once stored."""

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
    ENERGY_COLUMNS,
    NAME_WAIT_SECONDS,
    UNKNOWN,
    DeviceEnergy,
    DeviceKey,
    EpochEnergy,
    Health,
    JobName,
    Place,
    Snapshot,
    add_to_device,
)

# A finished job stays for ten minutes of being scraped, plus one scrape interval that began before its end.
HOLD_SECONDS = 660.0
MAX_FOLDED_TEAMS = 500
OTHER = "_other"

log = logging.getLogger("wattledger")


class _EpochLabels(Struct):
    """The part of an epoch that seldom changes. It is stored in the row `heading/<epoch>`."""

    key: str
    name: JobName
    place: Place
    opened: float
    published: bool
    before_boot: bool = False
    ended: float | None = None
    """The value of `scraped_seconds` when the job ended."""


class _EpochTotals(Struct, array_like=True):
    """The part that changes at each tick. It is stored in the row `balance/<epoch>`."""

    energy_uj: tuple[int, ...] = (0,) * len(ENERGY_COLUMNS)
    period: tuple[float, float] = (math.inf, -math.inf)
    """Its first and latest use of energy."""


class _JobEpoch(Struct):
    id: str
    labels: _EpochLabels
    totals: _EpochTotals


class _StoreMetadata(Struct):
    """Everything but the epochs. It is stored in the row `cover`."""

    machine: dict[str, str]
    devices: tuple[DeviceEnergy, ...] = ()
    retired_uj: dict[str, int] = {}
    """By component: the energy of jobs that have been deleted."""
    gap_seconds: dict[str, float] = {}
    scraped_seconds: float = 0.0
    saved: float = 0.0


class EnergyStore:
    """At each tick, add the same energy to the devices and to the jobs, and then `commit`."""

    def __init__(self, path: Path, machine: dict[str, str], max_jobs: int, clock: Clock) -> None:
        """`machine` identifies this machine. A file whose identity differs from it is set aside."""
        self._store = Store(path)
        self._max_jobs = max_jobs
        self._clock = clock
        self._metadata = _StoreMetadata(machine)
        self._epochs: dict[str, _JobEpoch] = {}
        self._changes: dict[str, object] = {}
        self._folded: dict[str, str] = {}
        self._other_last_used: dict[str, float] = {}
        """The value of `scraped_seconds` when each `_other` last had a job."""
        self.checkpoints: bytes | None = None
        """The JSON of the `checkpoints` that were last committed before the store was opened."""
        self.health = Health("books", "up", f"kept in {path}")
        try:
            self._load()
        except BaseException:
            self._store.close()
            raise
        self._metadata.machine = machine
        self._open = {e.labels.key: e for e in self._epochs.values() if e.labels.ended is None}
        self._devices = {line.counter: line for line in self._metadata.devices}
        self.snapshot = self._snapshot()

    def add_device_energy(self, counter: DeviceKey, energy_uj: int, idle_uj: int) -> None:
        add_to_device(self._devices, counter, energy_uj, idle_uj)

    def add_job_energy(
        self,
        key: str,
        name: JobName,
        place: Place,
        energy_uj: Sequence[int],
        period: tuple[float, float],
        named: bool = True,
    ) -> None:
        """Adds a row of energy, used between two Unix times, to a job. An empty row only updates labels."""
        epoch = self._open.get(key)
        if epoch and (epoch.labels.place != place or (named and epoch.labels.name != name)):
            epoch = self._relabel(epoch, name, place, named)
        elif epoch and named and not epoch.labels.published:
            self._edit_labels(epoch).published = True
        if not any(energy_uj):
            return
        epoch = epoch or self._open_epoch(key, name, place, named)
        totals = epoch.totals
        totals.energy_uj = tuple(map(add, totals.energy_uj, energy_uj))
        first, last = totals.period
        totals.period = min(first, period[0]), max(last, period[1])
        self._changes[f"balance/{epoch.id}"] = totals

    def add_gap(self, reason: str, seconds: float) -> None:
        self._metadata.gap_seconds[reason] = self._metadata.gap_seconds.get(reason, 0) + seconds

    def note_reboot(self) -> None:
        """Keeps the stored times as they are from now on. A machine may boot with a wrong clock."""
        for epoch in self._epochs.values():
            self._edit_labels(epoch).before_boot = True

    def shift_times(self, seconds: float) -> None:
        """Moves the times since the last boot by a step of the wall clock."""
        for epoch in (epoch for epoch in self._epochs.values() if not epoch.labels.before_boot):
            self._edit_labels(epoch).opened += seconds
            first, last = epoch.totals.period
            epoch.totals.period = first + seconds, last + seconds
            self._changes[f"balance/{epoch.id}"] = epoch.totals

    def commit(
        self, live: Container[str], scraped_seconds: float, checkpoints: object, last: bool = False
    ) -> Snapshot:
        """Stores what was added together with `checkpoints`, and returns what may be published.

        Jobs whose keys are not in `live` are finished. `scraped_seconds` is how long we have been scraped
        since the last commit. A `last` commit also publishes jobs that still wait for a name. If the disk
        fails, the changes are kept for the next commit and the snapshot stays as it was.
        """
        now = self._clock.unix()
        # While the disk fails, scrapers see an old snapshot, so their scrapes do not count.
        if self.health.state == "up":
            self._metadata.scraped_seconds += scraped_seconds
        if self._folded:
            self._folded = {key: into for key, into in self._folded.items() if key in live}
            self._changes["folded"] = self._folded or None
        # Keep an idle `_other` open, or each short job would start a new epoch.
        scraped = self._metadata.scraped_seconds
        self._other_last_used = {
            key: used for key, used in self._other_last_used.items() if scraped - used < HOLD_SECONDS
        }
        self._other_last_used |= dict.fromkeys(self._folded.values(), scraped)
        for epoch in list(self._epochs.values()):
            labels = epoch.labels
            if labels.ended is not None:
                if scraped - labels.ended >= HOLD_SECONDS:
                    self._retire(epoch)
            elif labels.key not in live and labels.key not in self._other_last_used:
                self._finish(epoch)
            elif not labels.published and (last or abs(now - labels.opened) >= NAME_WAIT_SECONDS):
                self._edit_labels(epoch).published = True
        self._metadata.devices = tuple(self._devices.values())
        self._metadata.saved = now
        self._changes |= {"cover": self._metadata, "marks": checkpoints}
        if self._save():
            self.snapshot = self._snapshot()
        return self.snapshot

    def close(self) -> None:
        self._store.close()

    def _open_epoch(self, key: str, name: JobName, place: Place, named: bool) -> _JobEpoch:
        full = len(self._epochs) >= self._max_jobs and name.scheduler != "node"
        if full or key in self._folded:
            # A job stays in `_other` until it ends, or part of its energy would be shown as its total.
            for team in (name.team, UNKNOWN):
                into = f"{place.node}/{OTHER}/{team}"
                if into in self._open or len(self._epochs) < self._max_jobs + MAX_FOLDED_TEAMS:
                    break
            self._folded[key], self._other_last_used[into] = into, self._metadata.scraped_seconds
            fold = self._open.get(into)
            if fold and fold.labels.place == place:
                return fold
            if fold:
                self._finish(fold)
            key, name, named = into, JobName(name.scheduler, into, OTHER, team), True
        labels = _EpochLabels(key, name, place, self._clock.unix(), named)
        epoch = _JobEpoch(os.urandom(8).hex(), labels, _EpochTotals())
        self._epochs[epoch.id] = self._open[key] = epoch
        self._edit_labels(epoch)
        return epoch

    def _relabel(self, epoch: _JobEpoch, name: JobName, place: Place, named: bool) -> _JobEpoch | None:
        if epoch.labels.published:
            self._finish(epoch)
            return None
        labels = self._edit_labels(epoch)
        labels.name, labels.place, labels.published = name, place, named
        return epoch

    def _edit_labels(self, epoch: _JobEpoch) -> _EpochLabels:
        self._changes[f"heading/{epoch.id}"] = epoch.labels
        return epoch.labels

    def _finish(self, epoch: _JobEpoch) -> None:
        labels = self._edit_labels(epoch)
        labels.published, labels.ended = True, self._metadata.scraped_seconds
        del self._open[labels.key]

    def _retire(self, epoch: _JobEpoch) -> None:
        _add_by_component(self._metadata.retired_uj, epoch.totals.energy_uj)
        del self._epochs[epoch.id]
        self._changes |= {f"heading/{epoch.id}": None, f"balance/{epoch.id}": None}

    def _snapshot(self) -> Snapshot:
        lines = tuple(
            EpochEnergy(
                epoch.id,
                epoch.labels.key,
                epoch.labels.name,
                epoch.labels.place,
                epoch.totals.energy_uj,
                *epoch.totals.period,
                epoch.labels.ended is not None,
            )
            for epoch in self._epochs.values()
            if epoch.labels.published
        )
        return Snapshot(self._metadata.devices, lines, dict(self._metadata.gap_seconds), self._metadata.saved)

    def _save(self) -> bool:
        try:
            try:
                self._store.save(self._changes, self._metadata)
            except DamagedError as error:
                # Memory holds everything, so nothing is lost.
                for epoch in self._epochs.values():
                    self._changes[f"balance/{epoch.id}"] = epoch.totals
                    self._edit_labels(epoch)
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
            metadata, epochs = _decode(rows)
            folded = msgspec.json.decode(rows.get("folded", b"{}"), type=dict[str, str])
        except (DamagedError, msgspec.DecodeError, KeyError) as error:
            kept = self._store.set_aside()
            log.error(
                "%s is damaged (%s); kept as %s. Jobs go on in new epochs.", self._store.path, error, kept
            )
            self._salvage()
            return
        if self._is_ours(metadata):
            self._metadata, self._epochs, self.checkpoints = metadata, epochs, rows.get("marks")
            self._folded = folded
        else:
            kept = self._store.set_aside()
            log.warning("%s is from another machine or node name; kept as %s", self._store.path, kept)

    def _is_ours(self, metadata: _StoreMetadata) -> bool:
        ours = self._metadata.machine
        return all(metadata.machine.get(fact, value) == value for fact, value in ours.items())

    def _salvage(self) -> None:
        """Restores the device counters from the lock file. They have no epoch, so they must not restart."""
        try:
            metadata = msgspec.json.decode(self._store.note, type=_StoreMetadata)
        except msgspec.DecodeError:
            self.add_gap("lost_state", 1)  # The true length is not known.
            return
        if self._is_ours(metadata):
            metadata.retired_uj = _device_totals(metadata.devices)
            self._metadata = metadata
            self.add_gap("lost_state", max(1, self._clock.unix() - metadata.saved))


def _decode(rows: Mapping[str, bytes]) -> tuple[_StoreMetadata, dict[str, _JobEpoch]]:
    decode = msgspec.json.decode
    metadata = decode(rows["cover"], type=_StoreMetadata)
    epochs = {}
    job_totals = dict(metadata.retired_uj)
    for name, value in rows.items():
        kind, _, epoch_id = name.partition("/")
        if kind == "heading":
            totals = decode(rows[f"balance/{epoch_id}"], type=_EpochTotals)
            epochs[epoch_id] = _JobEpoch(epoch_id, decode(value, type=_EpochLabels), totals)
            _add_by_component(job_totals, totals.energy_uj)
    # SQLite has no checksums, but a changed digit makes the two totals differ.
    if job_totals != _device_totals(metadata.devices):
        raise DamagedError("jobs and devices do not balance")
    return metadata, epochs


def _add_by_component(totals: dict[str, int], energy_uj: Sequence[int]) -> None:
    for (component, _), part in zip(ENERGY_COLUMNS, energy_uj, strict=False):
        if part:
            totals[component] = totals.get(component, 0) + part


def _device_totals(devices: Sequence[DeviceEnergy]) -> dict[str, int]:
    totals: dict[str, int] = {}
    for line in devices:
        if line.energy_uj:
            totals[line.counter.component] = totals.get(line.counter.component, 0) + line.energy_uj
    return totals
