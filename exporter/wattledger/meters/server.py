"""What the platform meters share: slow power readings of the whole server, turned into a counter."""

from collections.abc import Callable

from wattledger.meters.base import REST_OF_SERVER, Counter, MeterError, Source, new_origin
from wattledger.meters.worker import Worker
from wattledger.records import UJ_PER_JOULE, Device

STALE_SECONDS = 60
# No server runs on less; firmware says 0 or 1 for "unknown".
MIN_WATTS = 2
DEFAULT_IDLE_WATTS = 100


class ServerMeter(Counter):
    """Asks in the background and holds the last good power meanwhile, so a read never waits."""

    def __init__(
        self, source: Source, how: str, read_watts: Callable[[], float | None], every: float
    ) -> None:
        description = f"The rest of the server (fans, power supplies, disks, network): {how}, less all else"
        max_watts = source.config.max_server_watts
        device = Device(
            "other",
            "platform",
            "integrated",
            description,
            2 * max_watts,
            DEFAULT_IDLE_WATTS,
            whole_server=True,
        )
        super().__init__(device, new_origin(), REST_OF_SERVER)
        self._source = source
        self._clock = source.host.clock
        self._ask = read_watts
        self._every = every
        self._worker = Worker(source.name, self._sample)
        self._error: Exception = MeterError("it has not answered yet", source.remedy)
        self._held: tuple[float, float] | None = None
        self._read_at = self._asked_at = self._clock.now().awake
        self._waiting_since: float | None = self._asked_at
        self._joules = self._published = 0.0
        self._worker.start()

    def _sample(self) -> tuple[float, float]:
        watts = self._ask()
        if watts is None or not MIN_WATTS <= watts <= self._source.config.max_server_watts:
            self._source.rejected = (self._source.rejected or 0) + 1
            raise MeterError(
                "its readings are missing or impossible",
                "Restart the BMC. If the server really draws more than meters.max_server_watts, raise that.",
            )
        return self._clock.now().awake, watts

    def read_uj(self) -> int:
        now = self._clock.now().awake
        if self._held:
            self._joules += self._held[1] * (now - self._read_at)
        self._read_at = now
        outcome = self._worker.take()
        if isinstance(outcome, Exception):
            self._error = outcome
        elif outcome:
            self._accept(*outcome, now)
        # The margin keeps a tick of the same length from missing every other turn.
        if now - self._asked_at >= 0.9 * self._every and self._worker.start():
            self._asked_at = now
            self._waiting_since = self._waiting_since or now
        if self._held and self._waiting_since and now - self._waiting_since > STALE_SECONDS:
            self._held, self.origin = None, new_origin()
        if not self._held:
            raise self._error.with_traceback(None)
        self._published = max(self._published, self._joules)
        return round(self._published * UJ_PER_JOULE)

    def _accept(self, at: float, watts: float, now: float) -> None:
        if self._held:
            # Mend the guess: power changed somewhere between the two samples, on average half way.
            held_at, held_watts = self._held
            self._joules += (watts - held_watts) * (now - at + min(at - held_at, STALE_SECONDS) / 2)
        self._held, self._waiting_since = (at, watts), None
        self._error = MeterError("it has stopped answering", self._source.remedy)

    def settle(self, deadline: float) -> None:
        self._worker.wait(deadline)

    def close(self) -> None:
        self._worker.close()
