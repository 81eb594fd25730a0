"""Running totals of counters that are read directly: wraps, resets and failures already dealt with."""

import os
import threading
import time
import warnings
import weakref
from operator import add, sub
from pathlib import Path

from wattledger.accounting.deltas import counter_delta
from wattledger.config import Config, load_config
from wattledger.host import Clock
from wattledger.meters.base import EnergyCounter
from wattledger.meters.direct import DirectMeters
from wattledger.records import UJ_PER_JOULE, Device, Instant, Reading

POWER_POLL_SECONDS = 0.1
MODEL_POLL_SECONDS = 1.0

Mark = tuple[float, list[int], tuple[int, ...]]
"""The time, each counter's total in microjoules, and how often each has failed."""


class CumulativeEnergy:
    """Thread-safe and fork-safe. While marks are open, a thread reads what must not be left unread."""

    def __init__(self, clock: Clock, meters: DirectMeters, counters: list[EnergyCounter]) -> None:
        # The model stands in for RAPL, and says so. Nothing stands in for the others.
        for source, fault in meters.faults.items():
            if source != "rapl":
                warnings.warn(
                    f"left out of the energy: {fault}. {fault.remedy}", RuntimeWarning, stacklevel=3
                )
        self.counters = counters
        self._clock = clock
        self._readers = [counter.read_uj for counter in counters]
        self._raw = [read() for read in self._readers]
        self._origins = [counter.origin for counter in counters]
        self._at = clock.now()
        self._silent_since: dict[int, Instant] = {}
        self._totals = [0] * len(counters)
        self._faults = (0,) * len(counters)
        self._usual_step_uj = (
            min((counter.device.max_watts for counter in counters), default=0) * UJ_PER_JOULE
        )
        self._start()
        # Not at exit: another thread may be in the middle of a call to the library that this unloads.
        weakref.finalize(self, _close, meters, self._pid).atexit = False

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._open_marks = 0
        self._pid = os.getpid()
        if periods := [period for counter in self.counters if (period := _poll_seconds(counter.device))]:
            arguments = weakref.ref(self), min(periods)
            threading.Thread(target=_poll, args=arguments, name="wattledger", daemon=True).start()

    def mark(self, opening: int) -> Mark:
        """`opening` is 1 at the start of a window, -1 at its end and 0 in between."""
        if self._pid != os.getpid():
            self._start()
        with self._lock:
            self._open_marks = max(0, self._open_marks + opening)
            now = self._clock.now()
            try:
                raw = [read() for read in self._readers]
                steps = list(map(sub, raw, self._raw))
                usual = not self._silent_since and min(steps) >= 0 and max(steps) <= self._usual_step_uj
            except Exception:
                raw, usual = [], False
            if not usual:
                raw, steps = self._judge(raw, now)
            self._raw, self._at = raw, now
            self._totals = totals = list(map(add, self._totals, steps))
            return now.awake, totals, self._faults

    def _judge(self, fresh: list[int], now: Instant) -> tuple[list[int], list[int]]:
        """`fresh` is empty if some read failed. Then each is made again, on its own."""
        raw, steps, faults = list(self._raw), [0] * len(self._raw), list(self._faults)
        for n, counter in enumerate(self.counters):
            try:
                raw[n] = fresh[n] if fresh else counter.read_uj()
            except Exception:
                self._silent_since.setdefault(n, self._at)
                faults[n] += 1
                continue
            was_silent = self._silent_since.pop(n, None)
            before = Reading(counter.device, self._raw[n], was_silent or self._at, self._origins[n])
            delta = counter_delta(before, Reading(counter.device, raw[n], now, counter.origin))
            steps[n], self._origins[n] = delta.energy_uj, counter.origin
            faults[n] += bool(delta.gap or was_silent)
        self._faults = tuple(faults)
        return raw, steps


def _poll_seconds(device: Device) -> float | None:
    if device.method == "counter":
        return device.range_uj / UJ_PER_JOULE / device.max_watts / 4 or None
    if device.method == "integrated":
        return POWER_POLL_SECONDS
    return MODEL_POLL_SECONDS if device.cpus else None  # A socket's model is curved, and a VM's straight.


def _poll(reference: "weakref.ref[CumulativeEnergy]", seconds: float) -> None:
    while odometer := reference():
        if odometer._open_marks:
            odometer.mark(0)
        del odometer
        time.sleep(seconds)


def _close(meters: DirectMeters, pid: int) -> None:
    if pid == os.getpid():  # A forked child shares its parent's session with the driver.
        meters.close()


def resolution_seconds(device: Device) -> float:
    """How often a counter moves. A shorter window reads nothing, or a whole step."""
    if device.method == "integrated":
        return 0
    return 0.1 if device.component == "gpu" else 0.01 if device.method == "modelled" else 0.001


def config_from(file: str | os.PathLike[str] | None) -> Config:
    """The library finds its config as the commands do."""
    file = file or os.environ.get("WATTLEDGER_CONFIG_FILE")
    return load_config(Path(file) if file else None)
