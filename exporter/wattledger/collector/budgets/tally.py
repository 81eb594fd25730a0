"""The use of one kind of scope over time, copied from Prometheus so that it outlives Prometheus's data."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, tzinfo
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from wattledger.collector.budgets.young import JOB, YOUNG_SECONDS, Young, compared, read_young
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

    @property
    def selection(self) -> str:
        return matchers({"job_name": self.job_name} if self.job_name else {})


class Span(Struct, array_like=True):
    start: int
    end: int
    known: bool
    uses: list[tuple[Key, Use]] = []
    young: list[Young] = []
    """At its end. Kept while it is the newest span, or new books are still opening after it."""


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
        for index, (span, after) in enumerate(pairwise(self.spans)):
            if span.young:
                self.spans[index] = self._without_repeats(prometheus, span, after)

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
        name, selection = self.source.job_name, self.source.selection
        by = (*self.source.by, "scheduler", "cluster")
        spans = _coarsened((Span(*stretch) for stretch in stretches(prometheus, start, end)), now, zone)
        for span in spans:
            if span.known:
                uses = read_use(prometheus, "job" if name else "group", by, selection, span.start, span.end)
                span.uses = _summed((key[:-2], _counted(key, use)) for key, use in uses.items())
                if span.end == now:
                    young = read_young(prometheus, self.source.by, selection, now)
                    span.young = [Young(key, _counted(key, use)) for key, use in young.items()]
        return spans

    def _without_repeats(self, prometheus: Prometheus, span: Span, after: Span) -> Span:
        """Takes out what books that opened just after it have booked again."""
        if after.known or after.end - span.end > YOUNG_SECONDS:
            return replace(span, young=[])
        if after.end == self.through:
            return span
        # Nodes turn up one by one in the new books, so the comparison is repeated for a while.
        last = after.end + SLOT_SECONDS
        source, moment = self.source, min(self.through, last)
        young = compared(span.young, prometheus, source.by, source.selection, after.end, moment)
        changes: dict[Key, Use] = defaultdict(Use)
        for before, job in zip(span.young, young, strict=True):
            changes[job.key[: -len(JOB)]].add(job.use, before.repeated - job.repeated)
        return replace(
            span, uses=_summed([*span.uses, *changes.items()]), young=young if moment < last else []
        )


def _counted(key: Key, use: Use) -> Use:
    *_, scheduler, cluster = key
    # These can only be modelled: there is nothing to warn of.
    return replace(use, modelled_kwh=0) if scheduler == "dataflow" or cluster == _DEMO_CLUSTER else use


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
            joined.append(replace(span, start=before.start, uses=_summed([*before.uses, *span.uses])))
        else:
            joined.append(span)
    return joined


def _summed(uses: Iterable[tuple[Key, Use]]) -> list[tuple[Key, Use]]:
    sums: dict[Key, Use] = defaultdict(Use)
    for key, use in uses:
        sums[key].add(use)
    return list(sums.items())
