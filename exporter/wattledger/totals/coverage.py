"""For which times Prometheus holds books."""

import math
from typing import NamedTuple

from wattledger.totals.client import Prometheus

SLOT_SECONDS = 900
"""Midnight in every time zone is a multiple of this."""

NO_RULES = "Load the rules from `wattledger export` into it, and let it scrape an exporter."
_OPENED = "site:wattledger_opened_time_seconds:max"


class Stretch(NamedTuple):
    start: int
    end: int
    known: bool
    """Whether `booked` is right for it. If not, it is past retention or between two sets of books."""


def stretches(prometheus: Prometheus, start: int, end: int) -> list[Stretch]:
    """Cuts the time from `start` to the last booking before `end` into slots.

    The rules book an outage's energy when it is over, so an outage is one long stretch.
    """
    opened_at = _opened_times(prometheus, start, end)
    # `booked` finds a starting balance across any outage that the books bridged.
    stored = any(prometheus.values(f"last_over_time({_OPENED}[{back}])", start) for back in ("1h", "31d"))
    found = []
    for moment, opened in sorted(opened_at.items()):
        if opened > start:
            # These books begin at zero, which helps only while their beginning is stored.
            stored = moment - opened <= SLOT_SECONDS
            if stored and (before := math.ceil(opened) - 1) > start:
                found.append(Stretch(start, before, False))
                start = before
        elif stored and start < moment - SLOT_SECONDS not in opened_at and moment + SLOT_SECONDS in opened_at:
            continue  # An outage has just ended, and nodes may still be catching up.
        found.append(Stretch(start, moment, stored))
        start, stored = moment, True
    return found


def _opened_times(prometheus: Prometheus, start: int, end: int) -> dict[int, float]:
    """For `end` and each slot's end before it, when the books then in use opened, if the rules ran."""
    # A second less, since Prometheus 2 includes both ends of a range.
    latest = f"max(last_over_time({_OPENED}[{SLOT_SECONDS - 1}s]))"
    times = {end: found[0][1]} if (found := prometheus.values(latest, end)) else {}
    if start // SLOT_SECONDS < (end - 1) // SLOT_SECONDS:
        for series in prometheus.series(f"{latest}[{end - start}s:{SLOT_SECONDS}s]", end):
            times.update((int(moment), opened) for moment, opened in series.values)
    return {moment: opened for moment, opened in times.items() if start < moment <= end}
