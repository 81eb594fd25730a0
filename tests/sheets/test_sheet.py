from datetime import UTC, datetime

import pytest

from wattledger.errors import UserError
from wattledger.sheets import Column, read_sheet
from wattledger.sheets.sheet import MAX_ROWS

FIRST = datetime(2026, 3, 14, 23, 30, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def read(text, timezone="UTC", encoding="utf-8"):
        (tmp_path / "file.csv").write_bytes(text.encode(encoding))
        sheet = read_sheet(tmp_path / "file.csv", [Column("load", ("load",))])
        return list(zip(sheet.times(timezone), sheet.numbers("load", 2000), strict=True))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time,load\n2026-03-14T23:30:00Z,1.5\n2026-03-15T00:30:00Z,1200\n",
        "2026-03-14 23:30,1.5\n2026-03-15 00:30,1200",
        "\ufeffsep=;\r\nZeit;LOAD;\r\n14.03.2026 23:30;1,5;\r\n;;\r\n15.03.2026 00:30;1.200;\r\n",
        'Load, by time\n\n# "x\nLoad (%), Time\n1.5%,3/14/2026 11:30 PM\n"1,200 %",3/15/2026 12:30 AM\n',
        "Date\tTime\tLoad\n14/03/26\t23:30\t1.5\n15/03/26\t00:30\t1 200\nTotal\t\t1201.5\nSaved 2026-04-01\n",
        "timestamp|load\n|kW\n1773531000|1.5\ntimestamp|load\n1773534600000|1.2e3\n",
        "time,load\n46095.9791667,1.5\n46096.0208333,1200\n",
        'time,load\nSun Mar 15 2026 00:30:00 GMT+0100 (Paris Time),1.5\n"Mar 14, 2026 5:30 PM PDT",1200',
        "# load,time\n1.5,2026-03-14 23:30\n# a remark\n1200,2026-03-15 00:30\n",
        "Time (UTC+5:30),load\n2026-03-15 05:00,1.5\n2026-03-15 06:00,1200\n",
        "time_pdt,load\n2026-03-14 16:30,1.5\n2026-03-14 17:30,1200\n",
        "Time (PST),load\n2026-03-14 16:30,1.5\n2026-03-14 17:30,1200\n",
        "Time (Europe/Berlin),load\n2026-03-15 00:30,1.5\n2026-03-15 01:30,1200\n",
        "from,to,load\n2026/03/14 23:30,x,1.5\n2026/03/15 00:30,y,１２００\n",
    ],
)
def test_every_usual_spelling_gives_the_same_rows(read, text):
    assert read(text) == [(FIRST, 1.5), (FIRST + 3600, 1200)]


def test_times_with_no_offset_are_local_unless_the_heading_says_utc(read):
    assert read("time,load\n2026-03-15 00:30,1", "Europe/Berlin") == [(FIRST, 1)]
    assert read("Datetime (UTC),load\n2026-03-14 23:30,1", "Europe/Berlin") == [(FIRST, 1)]


@pytest.mark.parametrize("order", [1, -1])
def test_the_hour_that_comes_twice_is_two_hours(read, order):
    rows = [f"2026-10-25 0{hour}:00,1" for hour in (1, 2, 2, 3)][::order]
    times = [time for time, _ in read("\n".join(["time,load", *rows]), "Europe/Berlin")][::order]
    assert [time - times[0] for time in times] == [0, 3600, 7200, 10800]


def test_times_of_day_run_on_past_midnight(read):
    assert read("time,load\n23:59,1\n00:01,\n") == [(86340, 1), (86460, None)]


def test_times_of_day_in_order_are_of_one_day_however_far_apart(read):
    assert read("time,load\n06:00,1\n20:00,0\n") == [(6 * 3600, 1), (20 * 3600, 0)]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("minute,load\n0,1\n10,2\n", 600),
        ("time (seconds),load\n0,1\n36000,2\n", 36000),
        ("hours;load\n0;1\n0,5;2\n", 1800),
        ("time (mm:ss),load\n00:00,1\n05:30,2\n", 330),
        ("time (hh:mm:ss),load\n00:00,1\n05:30,2\n", 19800),
    ],
)
def test_a_count_under_a_unit_is_time_since_the_start(read, text, seconds):
    assert read(text) == [(0, 1), (seconds, 2)]


def test_a_spreadsheets_date_under_a_unit_is_no_count(read):
    assert read("hour,load\n46096,1\n") == [(FIRST + 1800, 1)]


def test_dates_in_words_are_not_taken_for_remarks(read):
    assert read('time,load\n"Mar 15, 2026",1\n') == [(FIRST + 1800, 1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,load\n01/02/2026 10:00,1", "line 2: .*day/month or month/day"),
        ("time,load\n13/02/2026,1\n02/14/2026,1", "line 3: .*other way round"),
        ('time,load\n2026-01-01,"1,200"', "line 2: .*could be 1.2 or 1200"),
        ("time;load\n2026-01-01;1.200", "could be 1.2 or 1200"),
        ("time,load\n2026-01-01,1,5", "line 2: 3 cells under 2 headings"),
        ("time,load\n2026-01-01,-5", "not a number from 0 to 2000"),
        ("time,load\n2026-01-01 10:00 IST,1", "unclear zone 'IST'"),
        ("time (IST),load\n2026-01-01 10:00,1", "zone 'IST' is unclear"),
        ("time,load\n12:50,1\n1:00,1", "line 3: .*before or after"),
        ("time,load\n26-02-17 10:00,1", "the day or the year"),
        ("time,load\nFeb 17 03:32,1", "needs a date with a year"),
        ("time,load\n1,1\n2,1", "'1' is not a time"),
        ("time,load a,load b\n2026-01-01,1,2", "could be 'load a' or 'load b'"),
        ("time,power\n2026-01-01,1", "these columns: time, load"),
        ("time,load\n", "no rows"),
        pytest.param("time,load\n" + "\n" * MAX_ROWS, "past the limit", id="too long"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


def test_utf_16_is_named_as_the_cause(read):
    with pytest.raises(UserError, match="save it as CSV UTF-8"):
        read("time,load\n2026-01-01,1", encoding="utf-16")
