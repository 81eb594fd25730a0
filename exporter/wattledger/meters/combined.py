"""Joins the sources into one meter: finds them, and reads in isolation the best of any that overlap."""

import time
from collections.abc import Iterator

from wattledger.host import Clock
from wattledger.meters.base import (
    AbsentError,
    EnergyCounter,
    MeterError,
    MeterSource,
    UnreadableGpu,
    counted_by_other,
)
from wattledger.meters.lag import BmcLagCorrector
from wattledger.meters.worker import Worker, attempt
from wattledger.records import Health, Reading

READ_TIMEOUT_SECONDS = 1.0
SEARCH_SECONDS = 30.0
SEARCH_SECONDS_WHEN_UP = 300.0
STUCK_SECONDS = 600.0


def _no_answer() -> MeterError:
    return MeterError("it has not answered", "If this lasts, the driver or device has hung: see `dmesg`.")


class _DeviceReader:
    """One device, through all the counters that are found for it over time."""

    def __init__(self, clock: Clock, source: MeterSource, counter: EnergyCounter) -> None:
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


class _SourceReader:
    """One source, and the devices found through it."""

    def __init__(self, clock: Clock, source: MeterSource) -> None:
        self._clock = clock
        self.source = source
        self.readers: dict[str, _DeviceReader] = {}
        self.finder = Worker(source.name, source.find) if source.slow_to_find else None
        self._error: Exception = _no_answer()
        self._searched_at = float("-inf")
        self._pause = 0.5

    def search(self) -> None:
        """Look again, soon after the start and then less and less often."""
        now = self._clock.now().awake
        up = self.readers and not any(reader.error for reader in self.readers.values())
        if now - self._searched_at >= min(self._pause, SEARCH_SECONDS_WHEN_UP if up else SEARCH_SECONDS):
            self._searched_at, self._pause = now, min(self._pause * 2, SEARCH_SECONDS_WHEN_UP)
            if self.finder:
                self.finder.start()
            else:
                self._adopt(attempt(self.source.find))
        if self.finder and (found := self.finder.take()) is not None:
            self._adopt(found)

    def _adopt(self, found: list[EnergyCounter] | Exception) -> None:
        if isinstance(found, Exception):
            self._error = found
            return
        names = {counter.device.name for counter in found}
        # A device that has gone keeps its reader, and so is reported as down.
        for name in self.readers.keys() - names:
            if isinstance(self.readers[name].counter, UnreadableGpu):
                self.readers.pop(name).close()
        for counter in found:
            reader = self.readers.get(counter.device.name)
            if reader is None:
                self.readers[counter.device.name] = _DeviceReader(self._clock, self.source, counter)
            elif reader.counter is not counter:
                if reader.error:
                    reader.counter, spare = counter, reader.counter
                    spare.close()
                else:
                    counter.close()

    def health(self) -> Iterator[Health]:
        name = self.source.name
        wanted = {device: reader for device, reader in self.readers.items() if not reader.displaced_by}
        working = [device for device, reader in wanted.items() if not reader.error]
        if working:
            yield Health(name, "up", ", ".join(working))
        elif wanted:
            yield self._failure(name, next(reader.error for reader in wanted.values() if reader.error))
        elif self.readers:
            other = next(iter(self.readers.values())).displaced_by
            yield Health(name, "absent", f"not used, because `{other}` already covers it")
        else:
            yield self._failure(name, self._error)
        for device, reader in wanted.items():
            reader.failed_alone |= bool(reader.error and working)
            if reader.failed_alone:
                source = f"{name}/{device}"
                yield self._failure(source, reader.error) if reader.error else Health(source, "up", device)

    def _failure(self, name: str, error: Exception) -> Health:
        fault = self.source.explain(error)
        return Health(name, "absent" if isinstance(fault, AbsentError) else "down", str(fault), fault.remedy)


class CombinedMeter:
    def __init__(self, clock: Clock, sources: list[MeterSource]) -> None:
        self._sources = [_SourceReader(clock, source) for source in sources]
        self._catch_up: BmcLagCorrector | None = None
        self._has_read = False
        for watch in self._sources:
            watch.search()
        self.settle(READ_TIMEOUT_SECONDS)

    def _devices(self) -> Iterator[tuple[str, _DeviceReader]]:
        return ((watch.source.name, reader) for watch in self._sources for reader in watch.readers.values())

    def read(self) -> list[Reading]:
        self._has_read = True
        for watch in self._sources:
            watch.search()
        deadline = time.monotonic() + READ_TIMEOUT_SECONDS
        # A call that is stuck since an earlier tick is not waited for again.
        for worker in [
            reader.worker for _, reader in self._devices() if reader.worker and reader.worker.start()
        ]:
            worker.wait(deadline)

        readings = []
        counted_by: dict[str, str] = {}
        for source, reader in self._devices():
            counter = reader.counter
            reader.displaced_by = counted_by_other(counted_by, counter, source)
            if not reader.displaced_by and (reading := reader.take()):
                counted_by.update(dict.fromkeys(counter.covers, source))
                readings.append(reading)
        return self._without_lag(readings)

    def _without_lag(self, readings: list[Reading]) -> list[Reading]:
        parts = [reading for reading in readings if not reading.device.whole_server]
        platform = next((reading for reading in readings if reading.device.whole_server), None)
        if not platform:
            return readings
        if not self._catch_up or self._catch_up.origin != platform.origin:
            self._catch_up = BmcLagCorrector(platform, parts)
        return [*parts, self._catch_up.apply(platform, parts)]

    def health(self) -> list[Health]:
        if not self._has_read:
            self.read()
        return [health for watch in self._sources for health in watch.health()]

    def rejected(self) -> dict[str, int]:
        sources = (watch.source for watch in self._sources)
        return {source.name: source.rejected for source in sources if source.rejected is not None}

    def settle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for watch in self._sources:
            if watch.finder:
                watch.finder.wait(deadline)
        for _, reader in self._devices():
            reader.counter.settle(deadline)

    def close(self) -> None:
        deadline = time.monotonic() + READ_TIMEOUT_SECONDS
        for watch in self._sources:
            workers = [watch.finder, *(reader.worker for reader in watch.readers.values())]
            for reader in watch.readers.values():
                reader.close()
            if watch.finder:
                watch.finder.close()
            # Unloading a library under a call in progress could crash, and unloading can itself hang.
            if not any(worker and worker.busy for worker in workers):
                closer = Worker(watch.source.name, watch.source.close)
                closer.start()
                closer.wait(deadline)
                closer.close()
