"""How much of each service's rate limit is spent. It belongs to the process, and so outlives a reload."""

import threading
from collections import defaultdict
from collections.abc import Callable

from wattledger.grid.provider import TooSoon
from wattledger.periods import HOUR

Clock = Callable[[], float]


class Quota:
    """A leaky bucket. It counts requests, not seconds, so that a new rate applies at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spent = self._spent_at = self._barred_until = 0.0

    def spend(self, now: float, per_hour: float, burst: int) -> None:
        spacing_seconds = HOUR / per_hour
        with self._lock:
            spent = max(0.0, self._spent - (now - self._spent_at) / spacing_seconds)
            ready = max(now + (spent - (burst - 1)) * spacing_seconds, self._barred_until)
            if ready > now:
                raise TooSoon(ready - now)
            self._spent, self._spent_at = spent + 1, now

    def bar(self, until: float) -> None:
        with self._lock:
            self._barred_until = max(self._barred_until, until)


class Quotas(defaultdict[tuple[str, str | None], Quota]):
    """By base URL and token file: a service counts by key, or else by caller."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(Quota)
        self.clock = clock
