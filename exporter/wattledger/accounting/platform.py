"""Corrects a whole-server meter for its lag, and subtracts the component meters to leave `other`.

A BMC that is 10 s behind reports a job's first seconds too low, and its last ones after it has gone. The lag
is the shift by which the components' power best matches the platform's. The energy that the platform has yet
to report is then the components' over that time, plus the usual excess.
"""

from bisect import bisect_left

from msgspec.structs import replace

from wattledger.accounting.deltas import DeviceInterval
from wattledger.records import Device

LAGS_SECONDS = range(0, 61, 2)
EXCESS_MEMORY_SECONDS = 60
CLEARLY_BETTER = 0.7
# A debt beyond this much of the components' power comes from a meter that reads low, and is forgiven.
MAX_DEBT_SECONDS = 120.0


class _EnergyHistory:
    """Cumulative energy against time, interpolated and extrapolated linearly."""

    def __init__(self) -> None:
        self.times, self.totals_uj = [0.0], [0.0]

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
    """Learns the lag anew after each gap. The correction is bounded, so its errors do not add up."""

    def __init__(self) -> None:
        self._restart()

    def _restart(self) -> None:
        self._seconds = 0.0
        self._reported_uj = self._corrected_uj = 0
        self._part_uw: dict[Device, float] = {}
        self._first_reports, self._recent_parts = _EnergyHistory(), _EnergyHistory()
        self._excess_uw = dict.fromkeys(LAGS_SECONDS, 0.0)
        self._misfit = dict.fromkeys(LAGS_SECONDS, 0.0)

    def correct(self, intervals: list[DeviceInterval]) -> list[DeviceInterval]:
        """Returns the intervals with the platform's corrected, or without it if it has a gap."""
        parts = [interval for interval in intervals if not interval.device.whole_server]
        platform = next((interval for interval in intervals if interval.device.whole_server), None)
        # A platform meter that missed this time must not run up a debt to the parts that did not.
        if platform is None or platform.gap:
            self._restart()
        elif platform.seconds:
            return [*parts, replace(platform, energy_uj=self._corrected_energy_uj(platform, parts))]
        return parts

    def _corrected_energy_uj(self, platform: DeviceInterval, parts: list[DeviceInterval]) -> int:
        before, now = self._seconds, self._seconds + platform.seconds
        self._seconds = now
        self._reported_uj += platform.energy_uj
        if before <= LAGS_SECONDS[-1]:
            self._first_reports.add(now, platform.energy_uj)
        # A device that had a gap or gave no reading is assumed to draw what it last did.
        for part in parts:
            if part.seconds and part.gap in (None, "wrap"):
                self._part_uw[part.device] = part.energy_uj / part.seconds
        self._recent_parts.add(now, sum(self._part_uw.values()) * platform.seconds)
        lag = self._best_lag(before, now, platform.energy_uj)
        unreported_uj = self._recent_parts.between(now - lag, now) + lag * self._excess_uw[lag]
        self._recent_parts.forget_before(now - LAGS_SECONDS[-1])
        # The platform's first reports are of energy that was used before we began to count.
        stale_uj = self._first_reports.between(0, lag)
        energy_uj = max(0, self._reported_uj + round(unreported_uj - stale_uj) - self._corrected_uj)
        self._corrected_uj += energy_uj
        return energy_uj

    def _best_lag(self, before: float, now: float, energy_uj: int) -> int:
        """Returns the lag at which the platform's excess over the components has varied least."""
        seconds = now - before
        weight = min(1, seconds / min(now, EXCESS_MEMORY_SECONDS))
        scores = {}
        for lag in LAGS_SECONDS:
            excess_uw = (energy_uj - self._recent_parts.between(before - lag, now - lag)) / seconds
            error_uw = excess_uw - self._excess_uw[lag]
            self._excess_uw[lag] += weight * error_uw
            if before > lag:
                self._misfit[lag] += error_uw**2 * seconds
            # A lag is scored only on the time for which it has a history.
            if now - lag > max(lag, 3 * seconds):
                scores[lag] = self._misfit[lag] / (now - lag)
        if 0 in scores:
            scores[0] *= CLEARLY_BETTER  # Any lag must fit clearly better than none.
        return min(scores, key=scores.__getitem__, default=0)


class PlatformRemainder:
    """Keeps the remainder from going negative when the platform meter counts less than the components.

    The shortfall is carried as a debt and taken from later ticks, so the sum stays right.
    """

    def __init__(self, debt_uj: int = 0) -> None:
        self.debt_uj = debt_uj
        self._counted_seconds = 0.0

    def net(self, intervals: list[DeviceInterval]) -> list[DeviceInterval]:
        """Returns the intervals, with the platform's reduced to the remainder."""
        parts = [interval for interval in intervals if not interval.device.whole_server]
        platform = next((interval for interval in intervals if interval.device.whole_server), None)
        if platform is None:
            self._counted_seconds = 0.0
            return intervals
        self._counted_seconds += platform.seconds
        uj_per_second = sum(interval.energy_uj / interval.seconds for interval in parts if interval.seconds)
        remainder_uj = platform.energy_uj - self.debt_uj
        late_uj = 0
        for interval in parts:
            if interval.seconds > 2 * platform.seconds:
                # This device is back from an outage, during which its energy was counted as `other`.
                late_uj += round(interval.energy_uj * min(1, self._counted_seconds / interval.seconds))
            else:
                remainder_uj -= interval.energy_uj
        remainder_uj -= late_uj
        limit_uj = max(self.debt_uj, round(uj_per_second * MAX_DEBT_SECONDS)) + late_uj
        self.debt_uj = min(max(0, -remainder_uj), limit_uj)
        return [*parts, replace(platform, energy_uj=max(0, remainder_uj))]
