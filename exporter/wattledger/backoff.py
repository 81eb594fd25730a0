"""Pauses between attempts that double after each failure."""

_MOST_DOUBLINGS = 30


class Backoff:
    def __init__(self, first_seconds: float, longest_seconds: float) -> None:
        self._first_seconds, self._longest_seconds = first_seconds, longest_seconds
        self.failures = 0
        """How many attempts in a row have failed."""

    def fail(self) -> float:
        """Counts a failure, and returns the seconds to wait before the next attempt."""
        seconds = self._first_seconds * float(2 ** min(self.failures, _MOST_DOUBLINGS))
        self.failures += 1
        return min(seconds, self._longest_seconds)

    def reset(self) -> None:
        self.failures = 0
