"""Keeps tallies on disk, a row for each span, so that a step writes only what has changed."""

import logging
from pathlib import Path

import msgspec

from wattledger.accounting.store import DamagedError, Store
from wattledger.collector.budgets.tally import Source, Span, Tally
from wattledger.records import Health

_SOURCE = "budget-store"

log = logging.getLogger("wattledger")


class Archive:
    """Tallies that no budget needs are kept too: a budget that is removed and put back has lost nothing."""

    def __init__(self, path: Path) -> None:
        self._store = Store(path)
        self._saved: dict[str, object] = {}
        self.tallies: dict[Source, Tally] = {}
        try:
            self._load()
        except (DamagedError, msgspec.DecodeError) as error:
            self.tallies.clear()
            self._start_afresh(error)
        except BaseException:
            self._store.close()
            raise

    def save(self) -> Health:
        rows = self._rows()
        changes = {name: row for name, row in rows.items() if self._saved.get(name) != row}
        changes |= dict.fromkeys(self._saved.keys() - rows.keys())
        try:
            if changes:
                self._store.save(changes)
            self._saved = rows
        except (OSError, DamagedError) as error:
            if isinstance(error, DamagedError):
                self._start_afresh(error)
            return Health(_SOURCE, "down", f"cannot write {self._store.path}: {error}", "Check that disk.")
        return Health(_SOURCE, "up", f"kept in {self._store.path}")

    def close(self) -> None:
        self._store.close()

    def _load(self) -> None:
        for name, row in self._store.load().items():
            source, start = msgspec.json.decode(name, type=tuple[Source, int | None])
            tally = self.tallies.setdefault(source, Tally(source))
            if start is None:
                tally.settled = msgspec.json.decode(row, type=int)
            else:
                tally.spans.append(msgspec.json.decode(row, type=Span))
        for tally in self.tallies.values():
            tally.spans.sort(key=lambda span: span.start)
        self._saved = self._rows()

    def _rows(self) -> dict[str, object]:
        return {
            msgspec.json.encode((source, start)).decode(): row
            for source, tally in self.tallies.items()
            for start, row in ((None, tally.settled), *((span.start, span) for span in tally.spans))
        }

    def _start_afresh(self, error: Exception) -> None:
        self._saved = {}
        log.error("%s was damaged (%s), and is kept as %s", self._store.path, error, self._store.set_aside())
