"""The use of one kind of scope over time, copied from Prometheus so that it outlives Prometheus's data."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, tzinfo

from msgspec import Struct

from wattledger.totals.client import Prometheus, matchers
from wattledger.totals.coverage import SLOT_SECONDS, stretches
from wattledger.totals.periods import DAY, HOUR
from wattledger.totals.use import Key, Use, read_use

_KEEP_SECONDS = 370 * DAY
_DEMO_CLUSTER = "simulated"


class Source(Struct, frozen=True, array_like=True):
    """What a tally counts: all teams, all users or both; and either all jobs or those of one name."""

    by: tuple[str, ...]
    job_name: str | None


class Span(Struct, array_like=True):
    start: int
    end: int
    known: bool
    uses: list[tuple[Key, Use]] = []


class Window(Struct):
    """The use between two moments."""

    uses: defaultdict[Key, Use]
    known_seconds: int = 0
    exact: bool = True
    """False if it has a hole, or takes part of a span in proportion to time."""


class Tally(Struct):
    """Spans with no gaps between them. Those after `settled` are read again, as samples may arrive late."""

    source: Source
    spans: list[Span] = []
    settled: int = 0

    @property
    def through(self) -> int:
        return self.spans[-1].end if self.spans else 0

    def update(self, prometheus: Prometheus, since: int, now: int, zone: tzinfo) -> None:
        """Reads whatever is missing from `since` on. Spans are replaced, never changed."""
        since -= since % SLOT_SECONDS
        if not self.spans:
            self.spans, self.settled = self._read(prometheus, since, now, now, zone), since
        elif now > self.through:
            fresh = self._read(prometheus, self.settled, now, now, zone)
            if fresh and not fresh[0].known and self.settled < self.through:
                # Prometheus has lost what we were to read again, so our last reading stands.
                self.settled = self.through
                fresh = self._read(prometheus, self.settled, now, now, zone)
            if fresh and fresh[-1].end >= self.through:
                self.spans = [*(span for span in self.spans if span.end <= self.settled), *fresh]
        if not self.spans:
            return
        if since < (first := self.spans[0].start):
            earlier = self._read(prometheus, since, first, now, zone)
            reached = earlier[-1].end if earlier else since
            self.spans = [*earlier, *[Span(reached, first, False)] * (reached < first), *self.spans]
        final = (span.end for span in self.spans if span.end <= now - SLOT_SECONDS or not span.known)
        self.settled = max(self.settled, max(final, default=0))
        kept = (span for span in self.spans if span.end > self.through - _KEEP_SECONDS)
        self.spans = _coarsened(kept, self.settled, zone)

    def between(self, start: int, end: int) -> Window:
        window = Window(defaultdict(Use))
        for span in self.spans:
            seconds = min(end, span.end) - max(start, span.start)
            if seconds > 0 and span.known:
                window.known_seconds += seconds
                window.exact &= seconds == span.end - span.start
                for key, use in span.uses:
                    window.uses[key].add(use, seconds / (span.end - span.start))
        window.exact &= window.known_seconds >= end - start
        return window

    def _read(self, prometheus: Prometheus, start: int, end: int, now: int, zone: tzinfo) -> list[Span]:
        name = self.source.job_name
        by = (*self.source.by, "scheduler", "cluster")
        selection = matchers({"job_name": name} if name else {})
        spans = _coarsened((Span(*stretch) for stretch in stretches(prometheus, start, end)), now, zone)
        for span in spans:
            if span.known:
                uses = read_use(prometheus, "job" if name else "group", by, selection, span.start, span.end)
                for (*_, scheduler, cluster), use in uses.items():
                    if scheduler == "dataflow" or cluster == _DEMO_CLUSTER:
                        use.modelled_kwh = 0  # It can only be modelled: there is nothing to warn of.
                span.uses = _summed((key[:-2], use) for key, use in uses.items())
        return spans


def _coarsened(spans: Iterable[Span], now: int, zone: tzinfo) -> list[Span]:
    """Joins spans into local hours after seven hours, and into local days after eight days."""

    def together(before: Span, after: Span) -> bool:
        if not before.known or not after.known:
            return before.known == after.known and after.end <= now
        if now - after.end < 7 * HOUR:
            return False
        first, last = (datetime.fromtimestamp(moment, zone) for moment in (before.start, after.end - 1))
        return first.date() == last.date() and (first.hour == last.hour or now - after.end > 8 * DAY)

    joined: list[Span] = []
    for span in spans:
        if joined and together(joined[-1], span):
            before = joined.pop()
            joined.append(Span(before.start, span.end, span.known, _summed([*before.uses, *span.uses])))
        else:
            joined.append(span)
    return joined


def _summed(uses: Iterable[tuple[Key, Use]]) -> list[tuple[Key, Use]]:
    sums: dict[Key, Use] = defaultdict(Use)
    for key, use in uses:
        sums[key].add(use)
    return list(sums.items())
