import pytest

from tests.support.collector import NOON, CalendarClock, context
from wattledger.errors import UserError


@pytest.fixture
def feed(tmp_path):
    def feed(text, **grid):
        (tmp_path / "grid.csv").write_text(text)
        settings = {"grid": {"provider": "csv", "file": str(tmp_path / "grid.csv"), **grid}}
        (made,) = context(settings, feed.clock).feeds
        made.refresh()
        return made

    feed.clock = CalendarClock()
    return feed


def values(feed, moment=NOON):
    return {zone: (span := line.at(moment)) and span.grams_per_kwh for zone, line in feed.timelines.items()}


def test_a_row_holds_until_the_next_in_any_order(feed):
    made = feed("time,intensity\n2026-03-10 13:00,0\n2026-03-10 03:00,300\n2026-03-10 14:00,100\n", zone="DE")
    hours = (-10, 0.99, 1, 4.99, 5)
    assert [values(made, NOON + 3600 * hour)["DE"] for hour in hours] == [None, 300, 0, 100, None]
    assert not made.serves("FR")


def test_one_file_serves_several_zones(feed):
    made = feed("time,zone,gCO2e/kWh\n2026-03-10 12:00,de,300\n2026-03-10 12:00,FR,20\n")
    assert values(made) == {"DE": 300, "FR": 20}


@pytest.mark.parametrize(
    ("settings", "basis", "grams"), [({}, "lifecycle", 334), ({"basis": "direct"}, "direct", 277)]
)
def test_a_file_with_both_bases_gives_the_one_asked_for(feed, settings, basis, grams):
    header = "Datetime (UTC),Zone name,Zone id,Intensity gCO₂eq/kWh (direct),Intensity gCO₂eq/kWh (LCA)"
    made = feed(f"{header}\n2026-03-10 12:00:00,Germany,DE,277,334\n", **settings)
    assert (made.provider.basis, values(made)) == (basis, {"DE": grams})


@pytest.mark.parametrize(
    ("heading", "value"), [("kgCO2e/kWh", 0.4), ("CO2 lb/MWh", 881.85), ("tCO2/MWh", 0.4)]
)
def test_the_headings_unit_is_converted(feed, heading, value):
    assert values(feed(f"time,{heading}\n2026-03-10 12:00,{value}")) == {
        "world": pytest.approx(400, abs=0.01)
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,intensity\n2026-03-10 12:00,0.4", "g/kWh or kg/kWh"),
        ("time,grid intensity\n2026-03-10 12:00,0.4", "g/kWh or kg/kWh"),
        ("time,direct\n2026-03-10 12:00,400", "holds direct figures"),
        ("time,intensity\n12:00,400", "line 2: the time needs a date"),
        ("time,intensity\n2026-03-10 12:00,400\n2026-03-10 12:00,300", "line 3: an earlier line"),
    ],
)
def test_a_doubtful_file_stops_the_start(feed, text, cause):
    with pytest.raises(UserError, match=cause):
        feed(text, basis="lifecycle")


def test_an_edit_is_followed_and_a_broken_one_keeps_the_last_values(feed, tmp_path):
    made = feed("time,intensity\n2026-03-10 12:00,400", zone="DE")
    for text, state in (("time,intensity\n2026-03-10 11:30,90", "up"), ("time,inten", "down")):
        (tmp_path / "grid.csv").write_text(text)
        feed.clock.sleep(10)
        made.refresh()
        assert (values(made), made.health()[0].state) == ({"DE": 90}, state)
