"""How far each counter has been read, so that no time is counted twice, whichever meters come and go."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from wattledger.accounting.deltas import CounterDelta, counter_delta
from wattledger.records import Instant, Method, Reading


class Checkpoint(Struct, frozen=True, array_like=True):
    device: str
    method: Method
    counter_uj: int
    at: Instant
    origin: str
    covers: frozenset[str]


class Checkpoints:
    def __init__(self, marks: Iterable[Checkpoint] = ()) -> None:
        self._marks = {(mark.device, mark.method): mark for mark in marks}
        self.gap_seconds: dict[str, float] = {}
        """By reason: the time whose energy the last `advance` could not recover."""

    def all(self) -> list[Checkpoint]:
        return list(self._marks.values())

    def advance(self, readings: Sequence[Reading]) -> list[CounterDelta]:
        """Each reading's counter_delta since its mark; none for a counter's first.

        A silent counter keeps its mark and catches up later, unless a stand-in has counted some of that time.
        """
        silent, self._marks, self.gap_seconds = self._marks, {}, {}
        deltas, counted = [], []
        for reading in readings:
            device = reading.device
            key = device.name, device.method
            self._marks[key] = mark = Checkpoint(
                *key, reading.counter_uj, reading.at, reading.origin, reading.covers
            )
            if key in silent:
                mark = silent.pop(key)
                counted.append(mark)
            deltas.append(
                step := counter_delta(Reading(device, mark.counter_uj, mark.at, mark.origin), reading)
            )
            if step.gap:
                self._miss(step.gap, step.seconds)
        for key, mark in silent.items():
            others = [
                other for other in counted if other.method != mark.method and other.covers & mark.covers
            ]
            if not others:
                self._marks[key] = mark
            elif (seconds := others[0].at.awake - mark.at.awake) > 0:
                self._miss("switch", seconds)
        return deltas

    def _miss(self, reason: str, seconds: float) -> None:
        self.gap_seconds[reason] = max(self.gap_seconds.get(reason, 0), seconds)
