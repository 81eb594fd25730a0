"""For which times the ledger has figures."""

import math

from msgspec import Struct
from sqlalchemy import Connection

from wattledger.ledger import rows
from wattledger.periods import Period, outside

LATE_SECONDS = 900
"""Totals that end longer ago than this are partial."""
HELD_SECONDS = 600
"""A node holds a finished job for this long, so only a longer pause between scrapes can miss one."""


class Coverage(Struct):
    first_scrape: float | None = None
    last_scrape: float | None = None
    read_through: float | None = None
    """The nodes' counters have been read from the first to this time, which may be after the last."""
    dataflow_from: float | None = None
    """From then on, Dataflow's minutes come straight from Google."""
    dataflow_polled: float | None = None
    """When a project was last up to date."""
    dataflow_imported: bool = False
    """The collector went on exactly where a `dataflow.db` of format 1 had stopped."""
    first_use: float | None = None
    last_use: float = 0.0
    counted_from: float | None = None
    """The earliest use in the published counters."""
    uncounted_until: float = 0.0
    """The recording rules of 0.1.0 counted what was scraped until then, so the published counters do not."""
    caught_up: bool = False
    """Whether the first reading of all that Prometheus holds is done."""
    imported: list[Period] = []
    """The times that imported jobs cover, in order and apart."""
    dropped_until: float = 0.0
    """Jobs that ended before this may have lost their names, so an import could not recognise them."""

    @staticmethod
    def load(connection: Connection) -> "Coverage":
        return rows.load_state(connection, "coverage", Coverage) or Coverage()

    def store(self, connection: Connection) -> None:
        rows.store_state(connection, "coverage", self)

    @property
    def start(self) -> float:
        """Jobs that ended before this may be unknown."""
        if self.first_scrape is not None:
            return self.first_scrape - HELD_SECONDS
        return earliest(self.dataflow_from, self.first_use, math.inf)

    @property
    def first_sample(self) -> float:
        return self.first_scrape or self.start

    @property
    def end(self) -> float:
        if self.first_scrape is None:
            return max(self.dataflow_polled or 0, self.read_through or 0)
        return self.read_through or 0

    def add_imported(self, period: Period) -> None:
        touching = [each for each in self.imported if each.start <= period.end and each.end >= period.start]
        starts, ends = zip(period, *touching, strict=True)
        self.imported = sorted([*set(self.imported).difference(touching), Period(min(starts), max(ends))])

    def remove_imported(self, period: Period) -> None:
        parts = (part for each in self.imported for part in outside(*each, [period]))
        self.imported = [Period(int(start), int(end)) for start, end in parts]

    def missing(self, period: Period) -> list[Period]:
        """Lists the times that neither the exporters nor an import cover."""
        holes = (outside(*hole, self.imported) for hole in self._unread(period))
        return [Period(int(start), int(end)) for parts in holes for start, end in parts]

    def _unread(self, period: Period) -> list[Period]:
        end = self.end
        if self.start >= min(period.end, end + 1) or end + LATE_SECONDS < period.start:
            return [period]
        before = []
        if period.start < int(self.start):
            before.append(Period(period.start, min(period.end, int(self.first_sample))))
        if period.end > end + LATE_SECONDS:
            return [*before, Period(max(period.start, math.ceil(end)), period.end)]
        return before


def earliest(*moments: float | None) -> float:
    return min(moment for moment in moments if moment is not None)
