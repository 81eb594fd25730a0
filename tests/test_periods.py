from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattledger.ledger.slots import SLOT_SECONDS
from wattledger.periods import HOUR, period_at


def unix(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("kind", "zone", "moment", "start", "hours"),
    [
        ("day", "Europe/Berlin", "2026-03-29T12:00Z", "2026-03-28T23:00Z", 23),
        ("day", "Europe/Berlin", "2026-10-25T12:00Z", "2026-10-24T22:00Z", 25),
        ("day", "America/Santiago", "2023-09-03T12:00Z", "2023-09-03T04:00Z", 23),  # no midnight
        ("day", "America/Havana", "2023-11-05T12:00Z", "2023-11-05T04:00Z", 25),  # two of them
        ("day", "Asia/Kathmandu", "2026-01-01T18:15Z", "2026-01-01T18:15Z", 24),
        ("week", "UTC", "2026-01-04T23:59Z", "2025-12-29T00:00Z", 168),
        ("month", "UTC", "2028-02-29T00:00Z", "2028-02-01T00:00Z", 29 * 24),
        ("month", "Europe/Berlin", "2026-02-28T23:00Z", "2026-02-28T23:00Z", 31 * 24 - 1),
        ("quarter", "America/New_York", "2027-01-01T04:00Z", "2026-10-01T04:00Z", 92 * 24 + 1),
        ("year", "Pacific/Auckland", "2026-12-31T11:00Z", "2026-12-31T11:00Z", 365 * 24),
    ],
)
def test_periods_follow_the_local_calendar(kind, zone, moment, start, hours):
    assert period_at(kind, unix(moment), ZoneInfo(zone)) == (unix(start), unix(start) + hours * HOUR)


@given(
    st.sampled_from(["day", "week", "month", "quarter", "year"]),
    st.integers(int(unix("2025-01-01T00:00Z")), int(unix("2035-01-01T00:00Z"))),
    st.timezones(),
)
def test_periods_hold_their_moment_and_meet_on_a_slot(kind, moment, zone):
    period = period_at(kind, moment, zone)
    assert period.start <= moment < period.end == period_at(kind, period.end, zone).start
    assert period.start % SLOT_SECONDS == 0
