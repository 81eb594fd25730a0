"""The use that budgets count: the ledger's, and before its first sample that of an old `budgets.db`."""

import math
from collections import defaultdict
from collections.abc import Collection

import msgspec
from msgspec import Struct
from sqlalchemy import func, select

from wattledger.ledger import rows, schema
from wattledger.ledger.budget import ScopeKind
from wattledger.ledger.departments import Departments
from wattledger.ledger.schema import BudgetOpening
from wattledger.ledger.usage import COLUMNS, RUNS, Key, Usage, Use
from wattledger.periods import Period, outside

_LABELS = ("department", "team", "user", "scheduler", "cluster", "job_name")


class Window(Struct):
    """The use between two moments."""

    uses: defaultdict[Key, Use]
    known_seconds: float = 0
    exact: bool = True
    """False if any job's use may be missing, or is shared out in proportion to time."""


class SharedUsage:
    """Budgets ask about the same few windows, so each is read once for all owners and once for all names."""

    def __init__(self, usage: Usage, sources: Collection[ScopeKind], departments: Departments) -> None:
        self.usage, self.departments = usage, departments
        self._job_names = {source.job_name for source in sources if source.job_name}
        self._read: dict[tuple[float, float, bool], dict[str | None, list[tuple[Key, Use]]]] = {}

    def between(self, start: float, end: float, job_name: str | None) -> list[tuple[Key, Use]]:
        """Returns the use in a window, keyed by the values of `_LABELS`."""
        named = job_name is not None
        if (start, end, named) not in self._read:
            by, filters = (_LABELS[1:], {"job_name": self._job_names}) if named else (_LABELS[1:-1], {})
            by_name = self._read[start, end, named] = defaultdict(list)
            for key, use in self.usage.between(start, end, by, filters).items():
                # Dataflow can only be modelled, so there is nothing to warn of.
                if key[2] == "dataflow":
                    use.modelled_kwh = 0
                by_name[key[-1] if named else None].append(((self.departments.of(key[0]), *key), use))
        return self._read[start, end, named][job_name]


class History:
    """One kind of scope's use over time."""

    def __init__(self, shared: SharedUsage, source: ScopeKind, now: float) -> None:
        self.source, self._shared, self.usage = source, shared, shared.usage
        connection, coverage, opening = self.usage.connection, self.usage.coverage, schema.budget_openings.c
        self._of_source = opening.scope == source.text
        start, end = connection.execute(
            select(func.min(opening.start_time), func.max(opening.end_time)).where(self._of_source)
        ).one()
        # The ledger takes over at the end of a span, so that no span is divided by guesswork.
        earlier = select(func.max(opening.end_time)).where(
            self._of_source, opening.start_time < coverage.start
        )
        self._ledger_from = (end and connection.scalar(earlier)) or -math.inf
        # While a new ledger is still catching up, the old spans also stand in for what it has yet to read.
        self._ledger_until = (
            math.inf if coverage.caught_up or not end else max(coverage.end, self._ledger_from)
        )
        self.start: float = min(start or math.inf, coverage.start)
        self.through: float = min(now, max(end or 0, coverage.end if self.start < math.inf else 0))

    def between(self, start: float, end: float, *, known_only: bool = False) -> Window:
        """`known_only` leaves out use outside `known_seconds`, as a job's before the first sample."""
        window = Window(defaultdict(Use))
        self._add_openings(window, start, min(end, self._ledger_from))
        self._add_ledger(window, max(start, self._ledger_from), min(end, self._ledger_until), known_only)
        self._add_openings(window, max(start, self._ledger_until), end)
        window.exact &= window.known_seconds >= end - start - 1
        return window

    def keys(self) -> set[Key]:
        """Returns the scopes that have ever used anything."""
        source, connection = self.source, self.usage.connection
        query = select(
            1, *(COLUMNS["team" if label == "department" else label] for label in source.by)
        ).distinct()
        if source.job_name:
            query = query.select_from(RUNS).where(COLUMNS["job_name"] == source.job_name)
        else:
            query = query.select_from(schema.groups)
        old = Window(defaultdict(Use))
        self._add_openings(old, 0, self.through)
        department_of = self._shared.departments.of
        return old.uses.keys() | {
            tuple(
                department_of(value) if label == "department" else value
                for label, value in zip(source.by, row[1:], strict=True)
            )
            for row in connection.execute(query)
        }

    def _add_ledger(self, window: Window, start: float, end: float, known_only: bool) -> None:
        if start >= end:
            return
        usage, places = self.usage, [_LABELS.index(label) for label in self.source.by]
        known = list(outside(start, end, usage.coverage.missing(Period(int(start), math.ceil(end)))))
        for part in known if known_only else [(start, end)]:
            for key, use in self._shared.between(*part, self.source.job_name):
                window.uses[tuple(key[place] for place in places)].add(use)
        window.known_seconds += sum(last - first for first, last in known)
        window.exact &= not usage.has_gap_for_all(start, end)

    def _add_openings(self, window: Window, start: float, end: float) -> None:
        if start >= end:
            return
        table = schema.budget_openings
        overlapping = self._of_source, table.c.end_time > start, table.c.start_time < end
        for span in rows.load(self.usage.connection, table, BudgetOpening, *overlapping):
            seconds = min(end, span.end_time) - max(start, span.start_time)
            part = seconds / (span.end_time - span.start_time)
            window.known_seconds += seconds
            window.exact &= part == 1
            for key, use in msgspec.json.decode(span.uses, type=list[tuple[tuple[str, ...], Use]]):
                use.unpriced_kwh = use.kwh
                window.uses[key].add(use, part)
