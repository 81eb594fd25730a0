"""Joins the sources into one meter: finds them, and reads in isolation the best of any that overlap."""

import time
from collections.abc import Iterator

from wattledger.host import Clock
from wattledger.meters.base import AbsentError, Counter, MeterError, Source, Unreadable, counted_by_other
from wattledger.meters.lag import CatchUp
from wattledger.meters.worker import Worker, attempt
from wattledger.records import Health, Reading

PATIENCE_SECONDS = 1.0
SEARCH_SECONDS = 30.0
SEARCH_SECONDS_WHEN_UP = 300.0
STUCK_SECONDS = 600.0


def _no_answer() -> MeterError:
    return MeterError("it has not answered", "If this lasts, the driver or device has hung: see `dmesg`.")


class _Slot:
    """One device, through all the counters that are found for it over time."""

    def __init__(self, clock: Clock, source: Source, counter: Counter) -> None:
        self._clock = clock
        self.counter = counter
        self.worker = Worker(counter.device.name, self._read) if source.slow_to_read else None
        self.error: Exception | None = None
        self.displaced_by = ""
        self.failed_alone = False
        self._last_move: Reading | None = None

    def _read(self) -> Reading:
        counter = self.counter
        counter_uj, now = counter.read_uj(), self._clock.now()
        reading = Reading(counter.device, counter_uj, now, counter.origin, counter.use(), counter.covers)
        if not self._last_move or counter_uj != self._last_move.counter_uj:
            self._last_move = reading
        elif counter.device.component == "cpu" and now.awake - self._last_move.at.awake > STUCK_SECONDS:
            # Some hypervisors offer RAPL zones that never move, and no running CPU draws nothing.
            raise MeterError("its counter stands still", "Enable RAPL in the firmware, or accept the model.")
        return reading

    def take(self) -> Reading | None:
        outcome = (self.worker.take() or _no_answer()) if self.worker else attempt(self._read)
        self.error = outcome if isinstance(outcome, Exception) else None
        return None if isinstance(outcome, Exception) else outcome

    def close(self) -> None:
        if self.worker:
            self.worker.close()
        self.counter.close()


class _Watch:
    """One source, and the devices found through it."""

    def __init__(self, clock: Clock, source: Source) -> None:
        self._clock = clock
        self.source = source
        self.slots: dict[str, _Slot] = {}
        self.finder = Worker(source.name, source.find) if source.slow_to_find else None
        self._error: Exception = _no_answer()
        self._searched_at = float("-inf")
        self._pause = 0.5

    def search(self) -> None:
        """Look again, soon after the start and then less and less often."""
        now = self._clock.now().awake
        up = self.slots and not any(slot.error for slot in self.slots.values())
        if now - self._searched_at >= min(self._pause, SEARCH_SECONDS_WHEN_UP if up else SEARCH_SECONDS):
            self._searched_at, self._pause = now, min(self._pause * 2, SEARCH_SECONDS_WHEN_UP)
            if self.finder:
                self.finder.start()
            else:
                self._adopt(attempt(self.source.find))
        if self.finder and (found := self.finder.take()) is not None:
            self._adopt(found)

    def _adopt(self, found: list[Counter] | Exception) -> None:
        if isinstance(found, Exception):
            self._error = found
            return
        names = {counter.device.name for counter in found}
        # A device that has gone keeps its slot, and so is reported as down.
        for name in self.slots.keys() - names:
            if isinstance(self.slots[name].counter, Unreadable):
                self.slots.pop(name).close()
        for counter in found:
            slot = self.slots.get(counter.device.name)
            if slot is None:
                self.slots[counter.device.name] = _Slot(self._clock, self.source, counter)
            elif slot.counter is not counter:
                if slot.error:
                    slot.counter, spare = counter, slot.counter
                    spare.close()
                else:
                    counter.close()

    def health(self) -> Iterator[Health]:
        name = self.source.name
        wanted = {device: slot for device, slot in self.slots.items() if not slot.displaced_by}
        working = [device for device, slot in wanted.items() if not slot.error]
        if working:
            yield Health(name, "up", ", ".join(working))
        elif wanted:
            yield self._failure(name, next(slot.error for slot in wanted.values() if slot.error))
        elif self.slots:
            other = next(iter(self.slots.values())).displaced_by
            yield Health(name, "absent", f"not used, because `{other}` already covers it")
        else:
            yield self._failure(name, self._error)
        for device, slot in wanted.items():
            slot.failed_alone |= bool(slot.error and working)
            if slot.failed_alone:
                source = f"{name}/{device}"
                yield self._failure(source, slot.error) if slot.error else Health(source, "up", device)

    def _failure(self, name: str, error: Exception) -> Health:
        fault = self.source.explain(error)
        return Health(name, "absent" if isinstance(fault, AbsentError) else "down", str(fault), fault.remedy)


class CombinedMeter:
    def __init__(self, clock: Clock, sources: list[Source]) -> None:
        self._watches = [_Watch(clock, source) for source in sources]
        self._catch_up: CatchUp | None = None
        self._has_read = False
        for watch in self._watches:
            watch.search()
        self.settle(PATIENCE_SECONDS)

    def _slots(self) -> Iterator[tuple[str, _Slot]]:
        return ((watch.source.name, slot) for watch in self._watches for slot in watch.slots.values())

    def read(self) -> list[Reading]:
        self._has_read = True
        for watch in self._watches:
            watch.search()
        deadline = time.monotonic() + PATIENCE_SECONDS
        # A call that is stuck since an earlier tick is not waited for again.
        for worker in [slot.worker for _, slot in self._slots() if slot.worker and slot.worker.start()]:
            worker.wait(deadline)

        readings = []
        counted_by: dict[str, str] = {}
        for source, slot in self._slots():
            counter = slot.counter
            slot.displaced_by = counted_by_other(counted_by, counter, source)
            if not slot.displaced_by and (reading := slot.take()):
                counted_by.update(dict.fromkeys(counter.covers, source))
                readings.append(reading)
        return self._without_lag(readings)

    def _without_lag(self, readings: list[Reading]) -> list[Reading]:
        parts = [reading for reading in readings if not reading.device.whole_server]
        platform = next((reading for reading in readings if reading.device.whole_server), None)
        if not platform:
            return readings
        if not self._catch_up or self._catch_up.origin != platform.origin:
            self._catch_up = CatchUp(platform, parts)
        return [*parts, self._catch_up.apply(platform, parts)]

    def health(self) -> list[Health]:
        if not self._has_read:
            self.read()
        return [health for watch in self._watches for health in watch.health()]

    def rejected(self) -> dict[str, int]:
        sources = (watch.source for watch in self._watches)
        return {source.name: source.rejected for source in sources if source.rejected is not None}

    def settle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for watch in self._watches:
            if watch.finder:
                watch.finder.wait(deadline)
        for _, slot in self._slots():
            slot.counter.settle(deadline)

    def close(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        for watch in self._watches:
            workers = [watch.finder, *(slot.worker for slot in watch.slots.values())]
            for slot in watch.slots.values():
                slot.close()
            if watch.finder:
                watch.finder.close()
            # Unloading a library under a call in progress could crash, and unloading can itself hang.
            if not any(worker and worker.busy for worker in workers):
                closer = Worker(watch.source.name, watch.source.close)
                closer.start()
                closer.wait(deadline)
                closer.close()
