"""The component meters, for a caller that reads their counters itself: no threads and no searching again."""

from collections.abc import Callable

from wattledger.config.meters import MetersConfig
from wattledger.host import Host
from wattledger.meters.base import AbsentError, EnergyCounter, MeterError, MeterSource, counted_by_other
from wattledger.meters.sources import COMPONENTS


class DirectMeters:
    def __init__(self, host: Host, config: MetersConfig) -> None:
        self._sources = [source(host, config) for source in COMPONENTS]
        self._found: list[tuple[MeterSource, EnergyCounter]] = []
        self.faults: dict[str, MeterError] = {}
        """By source: why something that should work does not."""
        for source in self._sources:
            try:
                self._found += [(source, counter) for counter in source.find()]
            except AbsentError:
                pass
            except Exception as error:
                self.faults[source.name] = source.explain(error)
        self.gpus = [counter for _, counter in self._found if counter.device.component == "gpu"]
        """In the driver's order, with any that cannot be read."""

    def choose(self, wanted: Callable[[EnergyCounter], bool] = lambda _: True) -> list[EnergyCounter]:
        """Those that are wanted and work, and do not overlap a better one."""
        chosen = []
        counted_by: dict[str, str] = {}
        for source, counter in self._found:
            if wanted(counter) and not counted_by_other(counted_by, counter, source.name):
                try:
                    counter.read_uj()
                except Exception as error:
                    self.faults[source.name] = source.explain(error)
                else:
                    counted_by.update(dict.fromkeys(counter.covers, source.name))
                    chosen.append(counter)
        return chosen

    def causes(self) -> str:
        """The faults and their remedies, to end a message with."""
        return "".join(f" {fault}. {fault.remedy}" for fault in self.faults.values())

    def close(self) -> None:
        for _, counter in self._found:
            counter.close()
        for source in self._sources:
            source.close()
