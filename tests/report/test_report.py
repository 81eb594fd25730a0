"""`wattledger report` against the shipped rules on a real Prometheus."""

import csv
import io
import json
import re

import pytest
from click.testing import CliRunner
from pytest import approx
from rich.console import Console

from tests.support.budgeting import keeper
from tests.support.history import DAY, HOUR, START, Fleet, Job, history
from wattledger.cli import main

ODD = '=cmd|"x" \\ .*} [bold]\x1b[2J'
T0 = START + HOUR
WHOLE = "--from", T0, "--to", START + 4 * HOUR


class PricedFleet(Fleet):
    def _metrics(self, place, at):
        yield from super()._metrics(place, at)
        yield "wattledger_price_per_kwh", {"cluster": place[0], "node": place[1], "currency": "EUR"}, 0.25


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    jobs = [
        Job("old", START - DAY, T0, team="bio", job_name="week-long"),
        Job("10", T0, T0 + 2 * HOUR, job_name="serial", idle_share=0.5),
        Job("11", T0, T0 + 1800, job_name="parallel", idle_share=0.2, nodes=("n1", "n2", "n3")),
        Job("12_1", T0, T0 + 1200, team="vision", user="bob", nodes=("vm",)),
        Job("12_2", T0 + 600, T0 + 1800, team="vision", user="bob", nodes=("vm",)),
        Job("120", T0 + 10, T0 + 13, team="vision", job_name=ODD),
        Job("13", T0, T0 + 600),
        Job("13", T0 + HOUR, T0 + HOUR + 600),
        *(Job("14", T0, T0 + 600, cluster=cluster) for cluster in ("east", "west")),
    ]
    fleet = PricedFleet(jobs, scrape_seconds=300, modelled_nodes=frozenset({"vm"}))
    directory = tmp_path_factory.mktemp("report")
    with history(directory, fleet, interval=300) as past:
        past.run(START + 4 * HOUR)
        budgets = [{"team": "physics", "period": "day", "limit": "2 kg"}, {"period": "day", "limit": "9 kWh"}]
        with keeper(directory, past.url, budgets) as kept:
            samples = kept.poll(past.now).samples
        past.write((s.labels | {"__name__": s.name}, [(past.now - 30, s.value)]) for s in samples)
        yield past


def report(past, *flags, status=0):
    result = CliRunner().invoke(main, ["report", f"--prometheus.url={past.url}", *map(str, flags)])
    assert result.exit_code == status, result.exception or result.output
    return result


def data(past, *flags):
    return json.loads(report(past, "--format=json", *flags).stdout)


def words(result):
    return [re.split(r"\s\s+", line.strip()) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("by", ["team", "user", "job_name", "job", "team,user"])
def test_every_grouping_gives_the_true_figures_and_the_same_total(past, by):
    found = data(past, "--by", by, "--from", T0 - 300, "--to", past.now)
    assert not found["partial"]
    assert found["total"]["kwh"] == approx(past.fleet.kwh(T0 - 301))
    for row in found["rows"]:
        labels = {key: value for key, value in row.items() if hasattr(past.fleet.jobs[0], key)}
        labels.pop("idle_share")
        kwh, grams = past.fleet.kwh(T0 - 301, **labels), past.fleet.grams(T0 - 301, **labels)
        assert (row["kwh"], row["grams"], row["cost"]) == approx((kwh, grams, kwh * 1.2 * 0.25))


def test_the_table_has_shares_cost_and_budget_use(past):
    lines = words(report(past, *WHOLE))
    assert lines[0] == ["2026-01-01 01:00 to 2026-01-01 04:00 UTC"]
    assert lines[2] == ["Team", "Energy", "Carbon", "Cost", "Idle", "Modelled", "Budget"]
    assert lines[4] == ["physics", "1.25 kWh", "600 g", "0.38 EUR", "35%", "0%", "30% (partial)"]
    assert lines[5] == ["vision", "200 Wh", "96.1 g", "0.0601 EUR", "25%", "33%"]
    assert ["team physics per day", "600 g", "2.00 kg", "30% (partial)"] in [line[:4] for line in lines]
    assert "The total includes 2 smaller rows" in report(past, *WHOLE, "--top=1").stdout


def test_the_configs_price_and_time_zone_apply(past, tmp_path):
    (tmp_path / "c.yml").write_text("timezone: Asia/Tokyo\nprice: {per_kwh: 30, currency: JPY}")
    found = data(past, "--config.file", tmp_path / "c.yml", "--from", "2026-01-01 10:00", "--to", past.now)
    assert (found["from"], found["currency"]) == ("2026-01-01T10:00:00+09:00", "JPY")
    assert found["total"]["cost"] == approx(past.fleet.kwh(T0 - 1) * 1.2 * 30)


def test_a_period_that_reaches_past_the_data_is_partial_in_every_format(past):
    found = data(past, "--period=2026-01")
    assert found["partial"]
    assert [(hole["from"][5:16], hole["to"][5:16]) for hole in found["missing"]] == [
        ("01-01T00:00", "01-01T00:04"),
        ("01-01T04:00", "02-01T00:00"),
    ]
    assert words(report(past, "--period=2026-01"))[0][0].endswith("(partial)")
    sheet = report(past, "--period=2026-01", "--format=csv")
    assert {row["partial"] for row in csv.DictReader(io.StringIO(sheet.stdout))} == {"true"}
    assert "Partial: Prometheus holds no totals" in sheet.stderr
    assert "7.22 kWh of unknown date is left out" in sheet.stderr
    nothing = data(past, "--period=2025")
    assert (nothing["partial"], nothing["total"]["kwh"], nothing["rows"]) == (True, None, [])


def test_a_job_name_stays_text_in_queries_terminals_and_spreadsheets(past):
    (row,) = data(past, *WHOLE, "--job-name", ODD, "--by=job_name")["rows"]
    assert (row["job_name"], row["kwh"]) == (ODD, approx(900 / 3.6e6))
    assert data(past, *WHOLE, "--job-name", ".*")["rows"] == []
    assert data(past, "--job", ODD, "--period=2026")["job_id"] == "120"
    sheet = report(past, *WHOLE, "--job-name", ODD, "--by=job_name", "--format=csv").stdout
    assert list(csv.reader(io.StringIO(sheet)))[1][0].startswith("'=cmd")
    table = report(past, *WHOLE, "--job-name", ODD, "--by=job").stdout
    assert "[bold]" in table
    assert "\x1b" not in table


@pytest.mark.parametrize(
    ("wanted", "kwh", "seconds", "tasks"),
    [("12_1", 0.1, 1200, 1), ("12", 0.2, 1800, 2), ("13", 0.1, 4200, 1), ("old", 7.5, 25 * HOUR, 1)],
    ids=["a task", "its array", "a requeued job", "a job older than Prometheus"],
)
def test_a_jobs_footprint_covers_its_whole_life(past, wanted, kwh, seconds, tasks):
    found = data(past, "--job", wanted, "--period=2026")
    assert (found["job_id"], found["tasks"]) == (wanted, tasks)
    assert (found["kwh"], found["grams"], found["idle_share"]) == approx((kwh, kwh * 480, 0.25))
    assert found["seconds"] == approx(seconds, abs=300)  # A start is known to within a scrape.


@pytest.mark.parametrize(("wanted", "kwh"), [("10", 0.6), ("serial", 0.6), ("12", 0.2)])
def test_a_period_finds_a_job_and_does_not_cut_it_short(past, wanted, kwh):
    assert data(past, "--job", wanted, "--from", T0, "--to", T0 + 400)["kwh"] == approx(kwh)


def test_a_period_tells_apart_two_runs_under_one_id(tmp_path):
    later = Job("1", T0, T0 + 1200, user="ann", job_name="other"), Job("1_0", T0, T0 + 1200, user="bob")
    jobs = [Job("1", START + 600, START + 1200, user="ann"), *later]
    with history(tmp_path, Fleet(jobs, scrape_seconds=300), interval=300) as past:
        past.run(T0 + 1800)
        found = data(past, "--job=1", "--from", START, "--to", START + 1800)
    assert (found["tasks"], found["kwh"]) == (1, approx(0.05))


def test_two_runs_side_by_side(past):
    lines = words(report(past, "--compare", "10", "parallel", "--period=2026"))
    assert lines[0] == ["Job", "10", "11", "Change"]
    assert ["Time", "2.00 h", "30.0 min", "-75.0%"] in lines
    assert ["Energy", "600 Wh", "450 Wh", "-25.0%"] in lines
    assert ["Carbon", "288 g", "216 g", "-25.0%"] in lines
    assert ["Idle", "50%", "20%", "-30 points"] in lines
    assert data(past, "--compare", "10", "11", "--period=2026")["b_over_a"]["kwh"] == approx(0.75)
    sheet = report(past, "--compare", "10", "11", "--period=2026", "--format=csv").stdout
    assert [row["kwh"] for row in csv.DictReader(io.StringIO(sheet))] == ["0.6", "0.45"]


@pytest.mark.parametrize(
    ("wanted", "reason"),
    [("1", "holds no job '1'"), ("train", "Give an id, such as '12_1'"), ("14", "--cluster 'east'")],
)
def test_an_unknown_or_ambiguous_job_is_explained(past, wanted, reason):
    assert reason in report(past, "--job", wanted, "--period=2026", status=1).stderr


def test_a_job_search_with_only_an_end_asks_for_the_start(past):
    assert "--to needs --from" in report(past, "--job=10", "--to=today", status=1).stderr


def test_lost_readings_are_named_and_only_their_rows_are_partial(tmp_path):
    jobs = [Job(name, START + 200, T0, team=name, nodes=(name,)) for name in "ab"]
    fleet = Fleet(jobs, scrape_seconds=300, gaps={"a": (START + 1200, "wrap", 600)})
    with history(tmp_path, fleet, interval=300) as past:
        past.run(START + 1800)
        found = data(past, "--from", START + 600, "--to", past.now)
        a, b = (data(past, "--job", name, "--period=2026")["notes"] for name in "ab")
    assert {row["team"]: row["partial"] for row in found["rows"]} == {"a": True, "b": False}
    assert "lost readings" in found["notes"][0]
    assert (a, b) == (["Partial: an exporter lost 10.0 min of readings while it had job a."], [])


def test_the_configs_price_takes_the_pue_of_nodes_that_have_gone(tmp_path):
    (tmp_path / "c.yml").write_text("price: {per_kwh: 2}")
    fleet = Fleet([Job("1", T0, T0 + 600)], scrape_seconds=1800, reachable=lambda node, at: at < T0 + HOUR)
    with history(tmp_path, fleet, interval=1800) as past:
        past.run(START + 5 * HOUR)
        found = data(past, "--config.file", tmp_path / "c.yml", "--from", START, "--to", past.now)
    assert found["total"]["cost"] == approx(fleet.kwh() * 1.2 * 2)


def test_a_budget_that_has_been_removed_is_not_shown(past):
    removed = {"__name__": "wattledger_budget_limit_kwh", "budget": "removed", "period": "day"}
    past.write([(removed, [(past.now - 120, 5), (past.now - 60, None)])])
    names = {budget["budget"] for budget in data(past, *WHOLE)["budgets"]}
    assert names == {"team physics per day", "site per day (energy)"}


@pytest.mark.slow
def test_reopened_books_and_retention_count_nothing_twice(tmp_path):
    fleet = Fleet([Job("1", START + 200, START + DAY)], scrape_seconds=300)
    with history(tmp_path, fleet, interval=300, memory=2 * HOUR) as past:
        past.run(START + 2 * HOUR)
        past.outage(START + 5 * HOUR)
        past.run(START + 6 * HOUR)
        assert data(past, "--job=1", "--period=2026")["kwh"] == approx(fleet.kwh(end=past.now - 1))
        past.forget(before=START + HOUR)
        found = data(past, "--from", START, "--to", past.now)
    assert len(found["missing"]) == 2
    assert found["total"]["kwh"] == approx(0.3 * (2 - 5 / 60))


@pytest.mark.slow
def test_periods_that_meet_in_a_long_outage_add_up(tmp_path):
    fleet = Fleet([Job("1", START + 200, START + DAY)], scrape_seconds=300)
    with history(tmp_path, fleet, interval=300, memory=15 * DAY) as past:
        past.run(START + 2 * HOUR)
        past.outage(START + 12 * HOUR)
        past.run(START + 13 * HOUR)
        first = data(past, "--from", START, "--to", START + 10 * HOUR)
        second = data(past, "--from", START + 10 * HOUR, "--to", past.now)
    assert first["total"]["kwh"] + second["total"]["kwh"] == approx(fleet.kwh(end=past.now - 1))


def test_a_narrow_terminal_loses_columns_and_keeps_names_whole(past, monkeypatch):
    monkeypatch.setattr("wattledger.tables.console", lambda: Console(width=50))
    lines = words(report(past, *WHOLE, "--by=job", "--top=2"))
    assert lines[2] == ["Job", "Name", "Energy", "Carbon", "Idle"]
    assert lines[5] == ["11", "parallel", "450 Wh", "216 g", "20%"]
