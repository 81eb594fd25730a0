"""A day's energy in five-minute slots of UTC. Every zone's midnight and provider's interval is on an edge."""

import math
import struct
from collections.abc import Iterator, Sequence
from operator import add

from wattledger.periods import DAY

SLOT_SECONDS = 300
SLOTS_PER_DAY = DAY // SLOT_SECONDS
SLOT_BYTES = 4
"""Single precision is enough, since slots only divide a day's exact total."""


def pack(kwh: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(kwh)}f", *kwh)


def unpack(packed: bytes) -> list[float]:
    return list(struct.unpack(f"<{len(packed) // SLOT_BYTES}f", packed))


def slot_start(moment: float) -> int:
    return int(moment // SLOT_SECONDS) * SLOT_SECONDS


def spread(start: float, end: float, kwh: float) -> Iterator[tuple[int, int, list[float]]]:
    """Divides energy evenly over its time. Gives each day, its first slot and the kWh from that slot on."""
    last = math.ceil(end / SLOT_SECONDS) - 1
    first = int(start // SLOT_SECONDS)
    if first >= last:
        yield *divmod(last, SLOTS_PER_DAY), [kwh]
        return
    rate = kwh / (end - start)
    values = [rate * SLOT_SECONDS] * (last - first + 1)
    values[0] = rate * ((first + 1) * SLOT_SECONDS - start)
    values[-1] = rate * (end - last * SLOT_SECONDS)
    for day in range(first // SLOTS_PER_DAY, last // SLOTS_PER_DAY + 1):
        begin = max(first, day * SLOTS_PER_DAY)
        yield day, begin % SLOTS_PER_DAY, values[begin - first : (day + 1) * SLOTS_PER_DAY - first]


def add_to(values: list[float], first: int, more: Sequence[float], more_first: int) -> int:
    """Adds `more` to `values`, which begin at the slot `first`. Returns the slot at which they now begin."""
    if not values:
        first = more_first
    elif more_first < first:
        values[:0] = [0.0] * (first - more_first)
        first = more_first
    start = more_first - first
    end = start + len(more)
    values += [0.0] * (end - len(values))
    values[start:end] = map(add, values[start:end], more)
    return first


def weights(day: int, start: float, end: float, latest: float) -> list[float]:
    """The part of each of a day's slots that lies in a range.

    No energy is dated after `latest`, so the slot that is still filling is only as long as that.
    """
    parts = []
    for begin in range(day * DAY, (day + 1) * DAY, SLOT_SECONDS):
        finish = latest if begin < latest < begin + SLOT_SECONDS else begin + SLOT_SECONDS
        parts.append(max(0, min(end, finish) - max(start, begin)) / (finish - begin))
    return parts
