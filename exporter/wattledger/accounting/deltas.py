"""How much energy lies between two readings of one counter."""

from typing import Literal

from msgspec import Struct

from wattledger.records import UJ_PER_JOULE, Reading

Gap = Literal["restart", "suspend", "reset", "jump", "wrap"]

# Counters move in steps, and a reading is stamped a little after it was made.
_SLACK_SECONDS = 5.0


class CounterDelta(Struct, frozen=True, gc=False):
    energy_uj: int
    seconds: float
    gap: Gap | None = None
    """Why `energy_uj` may fall short of what was used. It never exceeds it."""


def counter_delta(before: Reading, after: Reading) -> CounterDelta:
    device = after.device
    seconds = max(0.0, after.at.awake - before.at.awake)
    if after.origin != before.origin:
        return CounterDelta(0, seconds, "restart")
    if after.at.uptime - before.at.uptime > seconds + 1:
        # Some platforms restart the counter on resume, which would pass for a wrap.
        return CounterDelta(0, seconds, "suspend")

    ceiling_uj = device.max_watts * (seconds + _SLACK_SECONDS) * UJ_PER_JOULE
    energy_uj = after.counter_uj - before.counter_uj
    if energy_uj < 0 and not device.range_uj:
        return CounterDelta(after.counter_uj if after.counter_uj <= ceiling_uj else 0, seconds, "reset")
    if energy_uj < 0:
        energy_uj += device.range_uj
    if not 0 <= energy_uj <= ceiling_uj:
        return CounterDelta(0, seconds, "jump")
    could_wrap_twice = 0 < device.range_uj < device.max_watts * seconds * UJ_PER_JOULE
    return CounterDelta(energy_uj, seconds, "wrap" if could_wrap_twice else None)
