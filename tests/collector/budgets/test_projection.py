from datetime import UTC
from types import SimpleNamespace

import pytest
from pytest import approx

from tests.support.history import DAY, HOUR, START
from wattledger.ledger.budget import Budget, ScopeKind
from wattledger.ledger.budget_status import Outlook
from wattledger.ledger.history import Window
from wattledger.ledger.usage import Use
from wattledger.periods import period_at

MONDAY = START + 4 * DAY


def office_hours(at):
    return float((at - MONDAY) // DAY % 7 < 5 and 9 <= at % DAY // HOUR < 17)


def status(kwh_in_hour, since, now, period, limit=100):
    def between(start, end, known_only=False):
        quarters = range(max(start, since), min(end, now), 900)
        return Window({(): Use(sum(map(kwh_in_hour, quarters)) / 4)}, len(quarters) * 900, start >= since)

    history = SimpleNamespace(source=ScopeKind((), None), through=now, between=between)
    outlook = Outlook(history, period, period_at(period, now, UTC), now)
    return outlook.statuses(Budget({}, period, limit, "kwh", None))[0]


@pytest.mark.parametrize("period", ["day", "week", "month", "quarter", "year"])
def test_even_use_is_projected_exactly_and_burns_at_its_share_of_the_limit(period):
    now = START + 40 * DAY + 5 * HOUR
    start, end = period_at(period, now, UTC)
    hours = (end - start) / HOUR
    found = status(lambda at: 2, START, now, period, limit=4 * hours)
    assert (found.used, found.projected) == approx((2 * (now - start) / HOUR, 2 * hours))
    assert found.burn == approx({"short": 0.5, "long": 0.5})
    assert (found.history, found.partial) == (1, False)


@pytest.mark.parametrize(("period", "day", "whole"), [("day", 8, 8), ("week", 11, 40)])
def test_a_day_or_a_week_is_not_expected_to_work_through_its_night_or_weekend(period, day, whole):
    assert status(office_hours, MONDAY, MONDAY + day * DAY + 17 * HOUR, period).projected == approx(whole)


def test_a_short_history_projects_its_own_pace_and_says_how_short_it_is():
    found = status(lambda at: 1, START + 10 * DAY, START + 11 * DAY, "month")
    assert (found.used, found.projected, found.history) == approx((24, 21 * 24, 1 / 7))
    assert found.partial


@pytest.mark.parametrize("day", [3, 11, 18, 25])
def test_a_team_at_90_percent_that_doubles_is_projected_over_three_days_before_it_is(day):
    change, limit = START + (day - 1) * DAY, 31 * 24 / 0.9
    hours_left = (limit - (day - 1) * 24) / 2
    # The alert waits an hour.
    now = change + int(hours_left - 3 * 24 - 1) * HOUR
    assert status(lambda at: 1 + (at >= change), START - 7 * DAY, now, "month").projected > limit
