import pytest

from wattledger.accounting.deltas import CounterDelta, counter_delta
from wattledger.records import Device, Instant, Reading

RANGE_UJ = 262_143_328_850
PACKAGE = Device("cpu", "package-0", "counter", "", 1000, 40, RANGE_UJ)
GPU = Device("gpu", "GPU-a", "counter", "", 1000, 60)


def between(device, before_uj, after_uj, seconds=5, asleep=0, origin="boot"):
    after = Reading(device, after_uj, Instant(100 + seconds + asleep, 100 + seconds), origin)
    return counter_delta(Reading(device, before_uj, Instant(100, 100), "boot"), after)


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        pytest.param(between(PACKAGE, 10, 500_000_010), CounterDelta(500_000_000, 5), id="plain"),
        pytest.param(between(PACKAGE, RANGE_UJ - 100, 400), CounterDelta(500, 5), id="a wrap loses nothing"),
        pytest.param(between(PACKAGE, 10**11, 400), CounterDelta(0, 5, "jump"), id="a reset is not a wrap"),
        pytest.param(between(GPU, 0, 10**20), CounterDelta(0, 5, "jump"), id="a jump of 1e14 J"),
        pytest.param(between(PACKAGE, 10**20, 7), CounterDelta(0, 5, "jump"), id="the way back from it"),
        pytest.param(between(GPU, 10**20, 10**12), CounterDelta(0, 5, "reset"), id="the same on a GPU"),
        pytest.param(
            between(GPU, 10**12, 9000), CounterDelta(9000, 5, "reset"), id="a reset counts from zero"
        ),
        pytest.param(
            between(GPU, 5, 10**12, 3600), CounterDelta(10**12 - 5, 3600), id="downtime is recovered"
        ),
        pytest.param(
            between(PACKAGE, 5, 9, 3600), CounterDelta(4, 3600, "wrap"), id="unless it may wrap twice"
        ),
        pytest.param(
            between(PACKAGE, RANGE_UJ - 9, 9, asleep=60), CounterDelta(0, 5, "suspend"), id="suspend"
        ),
        pytest.param(
            between(GPU, 5, 900, origin="other"), CounterDelta(0, 5, "restart"), id="another counter"
        ),
    ],
)
def test_growth_is_what_was_used_or_says_why_not(delta, expected):
    assert delta == expected
