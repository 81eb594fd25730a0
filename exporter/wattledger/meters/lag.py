"""Brings a platform meter's count up to the present, with the help of the component meters.

A BMC that is 10 s behind reports a job's first seconds too low, and its last ones after it has gone. The lag
is the shift by which the components' power best matches the platform's. The energy that the platform has yet
to report is then the components' over that time, plus the usual excess.
"""

from bisect import bisect_left

from msgspec.structs import replace

from wattledger.records import UJ_PER_JOULE, Device, Reading

LAGS_SECONDS = range(0, 61, 2)
EXCESS_MEMORY_SECONDS = 60
CLEARLY_BETTER = 0.7


class _EnergyHistory:
    """Energy against time, straight between the points and beyond them."""

    def __init__(self, seconds: float) -> None:
        self.times, self.totals_uj = [seconds], [0.0]

    def add(self, seconds: float, energy_uj: float) -> None:
        self.times.append(seconds)
        self.totals_uj.append(self.totals_uj[-1] + energy_uj)

    def between(self, start: float, end: float) -> float:
        return self._at(end) - self._at(start)

    def forget_before(self, seconds: float) -> None:
        old = max(0, bisect_left(self.times, seconds) - 1)
        del self.times[:old], self.totals_uj[:old]

    def _at(self, seconds: float) -> float:
        times, totals = self.times, self.totals_uj
        n = bisect_left(times, seconds, 1, len(times) - 1)
        return totals[n] - (totals[n] - totals[n - 1]) * (times[n] - seconds) / (times[n] - times[n - 1])


class BmcLagCorrector:
    """For one origin of the platform's counter. The correction is bounded, so errors in it do not add up."""

    def __init__(self, platform: Reading, parts: list[Reading]) -> None:
        self.origin = platform.origin
        self._platform = platform
        self._parts = {reading.device: reading for reading in parts}
        self._watts: dict[Device, float] = {}
        self._start = platform.at.awake
        self._opening, self._recent = _EnergyHistory(self._start), _EnergyHistory(self._start)
        self._excess_uw = dict.fromkeys(LAGS_SECONDS, 0.0)
        self._misfit = dict.fromkeys(LAGS_SECONDS, 0.0)
        self._counter_uj = platform.counter_uj

    def apply(self, platform: Reading, parts: list[Reading]) -> Reading:
        before, now = self._platform.at.awake, platform.at.awake
        if now > before:
            energy_uj = platform.counter_uj - self._platform.counter_uj
            self._platform = platform
            if before - self._start <= LAGS_SECONDS[-1]:
                self._opening.add(now, energy_uj)
            self._recent.add(now, self._parts_watts(parts) * (now - before) * UJ_PER_JOULE)
            lag = self._fit(before, now, energy_uj)
            unreported_uj = self._recent.between(now - lag, now) + lag * self._excess_uw[lag]
            # What the platform reported first was used before we began.
            stale_uj = self._opening.between(self._start, self._start + lag)
            self._counter_uj = max(self._counter_uj, platform.counter_uj + round(unreported_uj - stale_uj))
            self._recent.forget_before(now - LAGS_SECONDS[-1])
        return replace(platform, counter_uj=self._counter_uj)

    def _parts_watts(self, parts: list[Reading]) -> float:
        """A device that wrapped, jumped or fell silent is taken to draw what it last did."""
        for reading in parts:
            device, before = reading.device, self._parts.get(reading.device, reading)
            self._parts[device] = reading
            if reading.origin == before.origin and (seconds := reading.at.awake - before.at.awake) > 0:
                watts = (reading.counter_uj - before.counter_uj) / UJ_PER_JOULE / seconds
                if 0 <= watts <= device.max_watts:
                    self._watts[device] = watts
        return sum(self._watts.values())

    def _fit(self, before: float, now: float, energy_uj: int) -> int:
        seconds = now - before
        weight = min(1, seconds / min(now - self._start, EXCESS_MEMORY_SECONDS))
        for lag in LAGS_SECONDS:
            excess_uw = (energy_uj - self._recent.between(before - lag, now - lag)) / seconds
            surprise = excess_uw - self._excess_uw[lag]
            self._excess_uw[lag] += weight * surprise
            if before - lag > self._start:
                self._misfit[lag] += surprise**2 * seconds
        # Each lag is judged on the time for which it has a history, and must be clearly better than none.
        scores = {
            lag: self._misfit[lag] / judged_seconds * (CLEARLY_BETTER if lag == 0 else 1)
            for lag in LAGS_SECONDS
            if (judged_seconds := now - self._start - lag) > max(lag, 3 * seconds)
        }
        return min(scores, key=scores.__getitem__, default=0)
