"""What was booked between two moments."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from wattledger.booked import Book, booked
from wattledger.totals.client import Labels, Prometheus

Key = tuple[str, ...]
"""Values of the labels that were grouped by."""

_ACCOUNTS = "kwh|idle_kwh|modelled_kwh|grams"
# Below this, an opening balance is rounding.
_LEAST_OPENING_KWH = 1e-3


class Use(Struct, array_like=True, gc=False):
    kwh: float = 0.0
    grams: float = 0.0
    idle_kwh: float = 0.0
    modelled_kwh: float = 0.0
    guessed_grams: float = 0.0
    opening_kwh: float = 0.0
    """Energy of unknown date that turned up, and is in none of the other figures."""
    gap_seconds: float = 0.0
    """Above zero if a node lost readings while it ran these jobs."""

    @property
    def partial(self) -> bool:
        return self.opening_kwh > 0 or self.gap_seconds > 0

    def add(self, other: "Use", part: float = 1.0) -> None:
        self.kwh += other.kwh * part
        self.grams += other.grams * part
        self.idle_kwh += other.idle_kwh * part
        self.modelled_kwh += other.modelled_kwh * part
        self.guessed_grams += other.guessed_grams * part
        self.opening_kwh += other.opening_kwh * part
        self.gap_seconds += other.gap_seconds * part

    def post(self, series: Labels, amount: float) -> None:
        """Adds one `booked` series."""
        setattr(self, series["account"], getattr(self, series["account"]) + amount)
        if series.get("basis") == "guess":
            self.guessed_grams += amount


def read_use(
    prometheus: Prometheus, book: Book, by: Sequence[str], matchers: str, start: int, end: int
) -> dict[Key, Use]:
    total = _sum_by(by)
    found = prometheus.values(f"{total} {booked(book, _ACCOUNTS, end - start, matchers)}", end)
    # Only the job book has opening balances, and it is slow to read: ask it only if there has been a gap.
    if prometheus.values(f"last_over_time(team:wattledger_gap_kwh:increase1h[{end - start}s])", end):
        openings = booked("job", "opening_kwh", end - start, matchers)
        found += prometheus.values(f"{total} {openings} > {_LEAST_OPENING_KWH}", end)
    uses = _posted(found, by)
    for series, seconds in read_gaps(prometheus, by, matchers, start, end):
        uses[tuple(series.get(label, "") for label in by)].gap_seconds = seconds
    return dict(uses)


def read_balances(
    prometheus: Prometheus, by: Sequence[str], matchers: str, start: int, end: int
) -> dict[Key, Use]:
    """All that is in the books of the jobs that were on show between two moments."""
    selector = f'account=~"{_ACCOUNTS}|opening_kwh", {matchers}'.removesuffix(", ")
    latest = f"last_over_time(job:wattledger_booked:total{{{selector}}}[{end - start}s])"
    return dict(_posted(prometheus.values(f"{_sum_by(by)} ({latest})", end), by))


def read_gaps(
    prometheus: Prometheus, by: Sequence[str], matchers: str, start: int, end: int
) -> list[tuple[Labels, float]]:
    """The most seconds of readings that any one job lost."""
    # A millisecond less, since Prometheus 2 includes both ends of a range.
    gaps = f"job:wattledger_gap_seconds:increase{{{matchers}}}[{(end - start) * 1000 - 1}ms]"
    return prometheus.values(f"max by ({', '.join(by)}) (sum_over_time({gaps}))", end)


def _sum_by(by: Sequence[str]) -> str:
    return f"sum by ({', '.join((*by, 'account', 'basis'))})"


def _posted(found: list[tuple[Labels, float]], by: Sequence[str]) -> dict[Key, Use]:
    uses: dict[Key, Use] = defaultdict(Use)
    for series, amount in found:
        uses[tuple(series.get(label, "") for label in by)].post(series, amount)
    return uses
