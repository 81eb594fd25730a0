"""`report --format html` from a real collector. The page is read as an auditor would read it."""

import csv
import io
import json
import re
import subprocess
from collections import Counter
from html.parser import HTMLParser
from importlib.metadata import version

import pytest
from pytest import approx

from tests.report.university import DEPARTMENTS, ODD, ODDER, PERIOD, REASON, report
from wattledger.report.statement import totals
from wattledger.report.statement.page import statement as written

AMOUNTS = {
    "IT kWh": ("kwh", 1),
    "Facility kWh": ("facility_kwh", 1),
    "Location-based kg CO₂e": ("grams", 1000),
    "Market-based kg CO₂e": ("market_grams", 1000),
    "Embodied kg CO₂e": ("embodied_grams", 1000),
    "Cost EUR": ("cost", 1),
    "Measured": ("measured_share", 0.01),
}


class Page(HTMLParser):
    """`tables` has each section's rows by their headings, and the group that a row is in under ""."""

    def __init__(self, markup):
        super().__init__()
        self.tables, self.elements, self.text, self.command = {}, [], "", ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        self.text += " " * (tag in ("small", "br", "dt", "dd", "b", "p"))
        if tag in ("h2", "th", "td", "pre"):
            self._start = len(self.text)
        if tag in ("tr", "table"):
            self._cells = []
        if tag in ("table", "tbody"):
            self._group = ""

    def handle_data(self, data):
        self.text += data.replace("\xa0", " ") * (self.lasttag != "style")

    def handle_endtag(self, tag):
        if tag == "h2":
            self._title, self._header = self.text[self._start :], None
        elif tag == "pre":
            self.command = self.text[self._start :]
        elif tag in ("th", "td"):
            self._cells.append(self.text[self._start :])
        elif tag == "tr" and not self._header:
            self._header, self.tables[self._title] = self._cells, []
        elif tag == "tr" and len(self._cells) == 1:
            self._group = self._cells[0]
        elif tag == "tr":
            self.tables[self._title].append(
                dict(zip(self._header, self._cells, strict=True)) | {"": self._group}
            )


def figure(cell):
    return float(re.sub("[≈,%]", "", cell))


def as_shown(cell):
    """Equals whatever rounds to the cell."""
    return approx(figure(cell), abs=0.501 * 10 ** -len(cell.rstrip("%").partition(".")[2]))


def plain(cell):
    return cell.removesuffix(" †")


def statement(university, *flags):
    return Page(report(university, "--format=html", *flags).stdout)


@pytest.fixture(scope="module")
def page(university):
    return statement(university, *PERIOD)


def test_the_totals_are_the_energy_that_was_used(university, page):
    physics = Counter()
    for (team, month), kwh in university.truth.items():
        physics[month] += kwh * (team in DEPARTMENTS["physics"])
    rows = [row for row in page.tables["By department and month"] if row[""] == "physics"]
    assert physics == {plain(row["Month"]): as_shown(row["IT kWh"]) for row in rows}
    teams = {plain(row["Team"]): row for row in page.tables["By team"]}
    assert (teams["curie"][""], teams["franklin"][""]) == ("physics", ODD)
    for title in ("By department", "By month", "By department and month", "By team", "Workings"):
        assert university.truth.total() == as_shown(page.tables[title][-1]["IT kWh"])


def test_each_row_can_be_redone_from_what_the_page_shows(page):
    factors = {row["Factors"]: row for row in page.tables["Factors"]}
    assert {(row["Zone"], row["PUE"], row["Intensity g/kWh"]) for row in factors.values()} == {
        ("DE", "1.4", "340.00"),
        ("DE", "1.3", "340.00"),
        ("FR", "1.1", "50.00"),
    }
    redone = Counter()
    for row in page.tables["Workings"][:-1]:
        used = factors[row["Factors"]]
        kwh = figure(row["IT kWh"]) * figure(used["PUE"])
        amounts = {
            "Facility kWh": kwh,
            "Location-based kg CO₂e": kwh * figure(used["Intensity g/kWh"]) / 1000,
            "Market-based kg CO₂e": kwh * figure(row["Market intensity g/kWh"]) / 1000,
            "Cost EUR": kwh * figure(row["Price EUR/kWh"]),
        }
        assert 0.2 <= figure(row["Price EUR/kWh"]) <= 0.32
        assert amounts == approx({title: figure(row[title]) for title in amounts}, rel=1e-3)
        redone.update({(row[""], plain(row["Month"]), title): value for title, value in amounts.items()})
    totals = {(row[""], plain(row["Month"])): row for row in page.tables["By department and month"][:-1]}
    assert len(redone) == 4 * len(totals) == 4 * 5 * 3
    for (department, month, title), value in redone.items():
        assert value == approx(figure(totals[department, month][title]), rel=1e-3, abs=0.6)


@pytest.mark.parametrize(
    ("flags", "title"),
    [
        (PERIOD, "By department and month"),
        ((*PERIOD, "--spread", "--department", ODD, "--department=physics"), "By department and month"),
        ((*PERIOD, "--spread", "--by=week,user", "--team", ODDER, "--team=curie"), "By user and week"),
        (("--from=2026-03-28T14:00", "--to=2026-03-30", "--by=day", "--cluster=hall"), "By day"),
    ],
    ids=["plain", "spread and filtered", "the user's own groups", "dates alone"],
)
def test_the_pages_command_gives_the_same_rows_as_csv(university, flags, title):
    page = statement(university, *flags)
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {page.command}"]).decode().split("\0")
    assert words[:2] == ["wattledger", "report"]
    sheet = csv.DictReader(io.StringIO(report(university, *words[2:-1]).stdout))
    *owner, date = sheet.fieldnames[: sheet.fieldnames.index("kwh")]
    expected = {(row[owner[0]] if owner else "", row[date]): row for row in sheet}
    shown = {(row[""], plain(row[date.capitalize()])): row for row in page.tables[title][:-1]}
    assert shown.keys() == expected.keys()
    assert len(shown) >= 3
    for key, row in shown.items():
        assert row[date.capitalize()].endswith("†") == (expected[key]["partial"] == "true")
        for heading, (field, unit) in AMOUNTS.items():
            assert float(expected[key][field]) / unit == as_shown(row[heading])


def test_it_says_what_it_covers_and_what_is_weak_in_it(university, page):
    top = page.text[: page.text.index("Facility energy")]
    assert "2026-02-24 00:00 to 2026-04-04 00:00 Europe/Berlin" in top
    assert "Partial: an exporter lost" in top
    assert "Restated" in top
    assert "To date" not in top
    assert f"by wattledger {version('wattledger')}" in page.text
    assert "is not spread" in page.text
    assert [row["Team"] for row in page.tables["By team"] if "†" in row["Team"]] == ["meitner †", "Total †"]
    assert re.search(r"it is \d\d\.\d% lifecycle, \d+\.\d% unstated", page.text)
    unplaced = (
        sum(kwh for (team, _), kwh in university.truth.items() if team == "_unplaced")
        / university.truth.total()
    )
    assert f"{unplaced:.1%} of the energy has no known job or team" in page.text
    (restated,) = page.tables["Restatements"]
    assert (restated["Cluster"], restated["Set to"], restated["Why"]) == ("lab", "PUE 1.3", REASON)
    assert re.fullmatch(r"\S+ \d{4}-\d\d-\d\d \d\d:\d\d", restated["By whom, and when"])


def test_imported_modelled_and_estimated_figures_are_marked(university, page):
    hall = statement(university, *PERIOD, "--cluster=hall")
    assert [row["Measured"] for row in hall.tables["By month"][:-1]] == ["0%", "80.0%", "80.0%"]
    assert "Only cluster hall" in hall.text
    assert "Restatements" not in hall.tables
    assert "≈" not in hall.tables["By month"][-1]["Embodied kg CO₂e"]
    assert page.tables["By month"][-1]["Embodied kg CO₂e"].startswith("≈")


def test_a_yearly_figure_is_not_credited_to_a_table_that_has_another(page):
    sources = {row["Zone"]: row["Sources"] for row in page.tables["Factors"]}
    assert "another version" in sources["DE"]
    assert "another version" not in sources["FR"]
    assert "Electricity Maps" not in page.text


def test_it_stands_alone_and_names_stay_text(university):
    markup = report(university, "--format=html", *PERIOD, "--team", ODDER, "--team=franklin").stdout
    page = Page(markup)
    assert not re.search("[\x1b\u202e]|<script|url\\(|@import|https?:", markup)
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)
    assert [row["Department"] for row in page.tables["By department"]] == [ODD, "计算生物学系", "Total"]
    assert page.tables["By team"][1]["Team"] == "研究室 \ufffd\ufffd[2J\ufffd<b>"


def test_the_charts_columns_are_in_proportion_to_the_months_carbon(page):
    heights = Counter()
    for tag, attributes in page.elements:
        if tag == "rect":
            heights[attributes["x"]] += float(attributes["height"])
    *kg, whole = (figure(row["Location-based kg CO₂e"]) for row in page.tables["By month"])
    assert [each / heights.total() for each in heights.values()] == approx(
        [each / whole for each in kg], abs=1e-3
    )


def test_teams_take_the_place_of_departments_where_there_are_none(university):
    page = statement(university, "--period=2026-03", "--team=none", "--team=_unplaced")
    assert list(page.tables) == ["By team", "Factors", "Restatements", "Workings"]


def test_a_period_with_no_figures_shows_no_zeros(university):
    page = statement(university)
    assert not page.tables
    assert "kWh" not in page.text
    for words in ("Partial: the ledger lacks readings", "To date", "has no figures"):
        assert words in page.text
    assert "Nothing was booked" in statement(university, *PERIOD, "--team=nobody").text


def test_what_a_statement_cannot_show_is_refused(university, monkeypatch):
    assert "--by job" in report(university, "--format=html", "--job=1", status=2).stderr
    monkeypatch.setattr("wattledger.report.statement.tables.MAX_ROWS", 50)
    refused = report(university, "--format=html", *PERIOD, "--by=job", status=1)
    assert ("--format csv" in refused.stderr, refused.stdout) == (True, "")


def test_what_is_unknown_is_never_shown_as_zero(university):
    by = "--by=" + ",".join(totals.groupings([]))
    answer = json.loads(report(university, *PERIOD, by, "--format=json").stdout)
    for row in answer["rows"]:
        row |= {"market_grams": None, "embodied_grams": None, "embodied_estimated_share": None}
        row["cost"] = None if row["month"] == "2026-02" else row["cost"]
    page = Page(written(totals.PeriodTotals([], answer), {}, 0))
    assert [row["Cost EUR"] == "?" for row in page.tables["By month"]] == [True, False, False, True]
    assert not {"Market-based kg CO₂e", "Embodied kg CO₂e"} & page.tables["By month"][0].keys()
    for words in ("Cost unknown", "Market-based carbon not stated", "Embodied carbon not stated"):
        assert words in page.text
