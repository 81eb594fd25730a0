"""Calendar periods in a time zone, as Unix seconds."""

from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class Period(NamedTuple):
    start: int
    end: int


def period_at(kind: str, moment: float, zone: tzinfo) -> Period:
    return period_of(kind, datetime.fromtimestamp(moment, zone).date(), zone)


def period_of(kind: str, day: date, zone: tzinfo) -> Period:
    """Returns the day, week (from Monday), month, quarter or year that holds `day`."""
    if months := _MONTHS.get(kind):
        index = day.year * 12 + (day.month - 1) // months * months
        first, after = (date(month // 12, month % 12 + 1, 1) for month in (index, index + months))
    else:
        first = day - timedelta(day.weekday() if kind == "week" else 0)
        after = first + timedelta(7 if kind == "week" else 1)
    # Where clocks skip midnight, this gives the moment of the change; where it comes twice, the first.
    return Period(*(int(datetime.combine(day, time(), zone).timestamp()) for day in (first, after)))
