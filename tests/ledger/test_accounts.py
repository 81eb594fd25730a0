"""Departments, money, the other kinds of carbon and old jobs, from a real Prometheus to the API."""

import os
import time
from datetime import UTC, datetime

import pytest
from pytest import approx

from tests.support.budgeting import figure
from tests.support.grid_providers import providers
from tests.support.history import DAY, HOUR, START, Fleet, Job
from tests.support.timeline import timeline

DEPARTMENTS = {"science": ["physics", "bio-*"], "arts": ["bio-art", "*"]}
EUR = {"per_kwh": 0.5, "currency": "EUR"}
on_sqlite = pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)


def job(name, start_hour, end_hour, watts=1000, **labels):
    return Job(name, START + start_hour * HOUR, START + end_hour * HOUR, watts, 0, **labels)


def own(name, start_hour, end_hour, watts, team="none", **labels):
    return job(
        name, start_hour, end_hour, watts, job_name=name, scheduler="node", team=team, user="none", **labels
    )


def booked(bench, fleet, hours, **settings):
    server, keeper = bench.site(fleet, **settings)
    go(server, keeper, hours)
    return server, keeper


def go(server, keeper, hours):
    server.run(START + hours * HOUR)
    return keeper.poll(server.now)


def by(keeper, labels, field="kwh", start=START, end=None, **more):
    report = keeper.usage(start, end, by=labels, **more)
    return {" ".join(str(row[label]) for label in report["by"]): row[field] for row in report["rows"]}


def campus():
    jobs = [
        job("1", 1, 3, team="physics", nodes=("n1", "n2")),
        job("2", 1, 2, team="bio-lab", user="bob"),
        job("3", 2, 5, team="bio-art", user="eve"),
        job("4", 1, 2, team="physics", cluster="far", nodes=("f1",)),
        job("5", 1, 2, 500, team="_unnamed"),
        own("_unplaced", 1, 2, 500, team="_unplaced"),
        own("_idle", 0, 5, 340),
    ]
    return Fleet(jobs, scrape_seconds=300)


def test_departments_apply_to_all_of_the_past_and_never_take_what_is_unknown(bench):
    _, keeper = booked(bench, campus(), 6, departments=DEPARTMENTS)
    rest = {"none": 1.7, "_unnamed": 0.5, "_unplaced": 0.5}
    assert by(keeper, "department") == approx({"science": 6, "arts": 3} | rest)
    assert by(keeper, "team", department="science", cluster="") == approx({"physics": 4, "bio-lab": 1})
    assert by(keeper, "user", team=["physics", "bio-art"], department=["arts", "x"]) == approx({"eve": 3})
    report = keeper.usage(START)
    assert (
        report["unplaced_share"] == approx(1 / 11.7)
        and "9% of the energy has no known job" in report["notes"][0]
    )
    keeper.restart(departments={"all": "physics, bio-lab, bio-art"})
    assert by(keeper, "department") == approx({"all": 9} | rest)


def test_a_job_is_divided_by_its_nodes_and_by_local_dates(bench):
    fleet = Fleet([job("1", 22, 24 * 4 + 1, nodes=("n1", "n2"))], scrape_seconds=600)
    _, keeper = booked(bench, fleet, 24 * 4 + 2, timezone="Asia/Kolkata")
    assert by(keeper, "node,job_name") == approx({"n1 train": 75, "n2 train": 75})
    days = {"2026-01-02": 41, "2026-01-03": 48, "2026-01-04": 48, "2026-01-05": 13}
    assert list(by(keeper, "day").items()) == [(day, approx(kwh)) for day, kwh in days.items()]
    assert by(keeper, "month,week") == approx({"2026-01 2026-W01": 137, "2026-01 2026-W02": 13})
    partial = by(keeper, "day", "partial", end=START + 4 * DAY + HOUR, start=START - 3 * DAY)
    assert set(partial.values()) == {False} and keeper.usage(START - 3 * DAY)["partial"]


def test_spread_overhead_stays_in_its_cluster_and_is_the_same_under_any_filter(bench):
    _, keeper = booked(bench, campus(), 6, price=EUR)
    part = 1.7 / 8.5
    teams = {"physics": 4 * (1 + part) + 1, "bio-lab": 1 + part, "bio-art": 3 * (1 + part)}
    teams |= {"_unnamed": 0.5 * (1 + part), "_unplaced": 0.5}
    assert by(keeper, "team", spread="true") == approx(teams)
    assert by(keeper, "team", "cost", spread="true") == approx(
        {team: kwh * 0.6 for team, kwh in teams.items()}
    )
    assert by(keeper, "job_name", spread="true", team="bio-lab") == approx({"train": teams["bio-lab"]})
    assert by(keeper, "node", spread="true") == approx(by(keeper, "node"))
    assert sum(by(keeper, "factors", spread="true", user="eve").values()) == approx(teams["bio-art"])
    assert by(keeper, "team", spread="true", end=START + HOUR) == approx({"none": 0.34})


def test_a_new_price_applies_from_then_on(bench):
    server, keeper = booked(bench, Fleet([job("1", 0, 9)]), 3)
    assert keeper.usage(START)["total"]["cost"] is None
    assert keeper.usage(START, price="2")["total"]["cost"] == approx(3 * 1.2 * 2, rel=1e-3)
    keeper.restart(price=EUR)
    go(server, keeper, 6 - 0.05)
    keeper.restart(price=EUR | {"per_kwh": 2})
    keeper.poll(server.now)
    go(server, keeper, 10)
    for asked in {}, {"price": "9", "currency": "EUR"}:
        assert keeper.usage(START, **asked)["total"]["cost"] == approx(1.2 * (6 * 0.5 + 3 * 2))
    assert by(keeper, "factors", "facility_kwh") == approx(
        {
            f"DE 1.2 the zone's yearly average (lifecycle) flat {price}": kwh
            for price, kwh in ((0.5, 7.2), (2, 3.6))
        }
    )


@on_sqlite
def test_costs_in_two_currencies_are_not_added(bench):
    server, keeper = booked(bench, Fleet([job("1", 0, 4)]), 2 - 0.05, price=EUR)
    keeper.restart(price={"per_kwh": 1, "currency": "CHF"})
    keeper.poll(server.now)
    go(server, keeper, 5)
    assert keeper.usage(START)["total"]["cost"] is None and "currencies" in keeper.usage(START)["notes"][0]
    later = keeper.usage(START + 2 * HOUR)
    assert (later["total"]["cost"], later["currency"]) == (approx(2.4), "CHF")


@on_sqlite
def test_a_price_file_may_come_late_be_revised_go_below_zero_and_lose_its_old_rows(bench):
    path = bench.directory / "spot.csv"

    def write(prices, first_hour=0):
        times = (datetime.fromtimestamp(START + (first_hour + n) * HOUR, UTC) for n in range(len(prices)))
        path.write_text(
            "\n".join(["time;Price [EUR/MWh]", *(f"{at};{p}" for at, p in zip(times, prices, strict=True))])
        )
        os.utime(path, ns=(0, time.time_ns()))

    write([100, -50])
    server, keeper = booked(bench, Fleet([job("1", 0, 4)], pue=1), 0.5, price=EUR | {"file": str(path)})
    go(server, keeper, 5)
    assert keeper.usage(START)["total"]["cost"] == approx(0.1 - 0.05 + 2 * 0.5)
    write([200, 300], first_hour=2)
    go(server, keeper, 5.1)
    assert keeper.ask("job", id="1")["cost"] == approx(0.1 - 0.05 + 0.2 + 0.3)
    path.write_text("rubbish")
    assert go(server, keeper, 5.2).total("wattledger_source_up", source="price") == 0
    assert keeper.usage(START)["total"]["cost"] == approx(0.55)


@on_sqlite
def test_a_provider_revises_its_own_intensities_and_never_those_of_the_one_before(bench):
    def file(grams_per_kwh):
        return timeline(bench.directory / "grid.csv", lambda at: grams_per_kwh, START, START + DAY)

    server, keeper = bench.site(Fleet([job("1", 0, 1), job("2", 4, 5)], pue=1))
    with providers(lambda: server.now) as provider:
        keeper.restart(grid={"zone": "DE", "provider": "energycharts", "url": provider.url})
        go(server, keeper, 2)
    first = keeper.ask("job", id="1")["grams"]
    for grams_per_kwh in 10, 20:
        keeper.restart(grid=file(grams_per_kwh))
        go(server, keeper, 6)
        assert [keeper.ask("job", id=name)["grams"] for name in "12"] == approx([first, grams_per_kwh])


def test_budgets_take_money_departments_and_clusters(bench):
    budgets = [
        {"department": "science", "period": "month", "limit": "€10", "name": "money"},
        {"department": "*", "period": "month", "limit": "9 kWh", "name": "each"},
        {"department": "arts", "period": "month", "limit": "7 kWh", "name": "arts"},
        {"cluster": "far", "period": "month", "limit": "1 kg", "name": "far"},
        {"department": "arts", "period": "run", "limit": "1 EUR", "name": "cap"},
    ]
    server, keeper = bench.site(campus(), price=EUR, departments=DEPARTMENTS, budgets=budgets)
    scrape = go(server, keeper, 5.1)
    assert figure(scrape, "used_cost", budget="money", currency="EUR") == approx(6 * 0.6)
    assert {s.labels["budget"]: s.value for s in scrape.select("wattledger_budget_used_kwh")} == approx(
        {"each (science)": 6, "arts": 3}
    )
    assert figure(scrape, "used_grams", budget="far") == approx(480)
    assert figure(scrape, "used_cost", budget="cap", job_id="3") == approx(1.8)
    assert scrape.total("wattledger_budget_unmatched_seconds") == 0
    assert by(keeper, "department", "budget")["science"] == "each (science)"


def test_market_and_embodied_carbon_stay_out_of_grams_and_budgets(bench):
    fleet = Fleet([job("1", 0, 4, embodied_grams_per_hour=30)])
    server, keeper = booked(bench, fleet, 1, budgets=[{"period": "month", "limit": "1 t"}])
    assert [keeper.usage(START)["total"][field] for field in ("market_grams", "embodied_grams")] == [
        None,
        None,
    ]
    fleet.market_intensity, fleet.embodied_origin = 0, "estimated"
    assert figure(go(server, keeper, 5), "used_grams") == approx(4 * 480)
    report = keeper.usage(START + 2 * HOUR)
    total = report["total"]
    assert (total["grams"], total["market_grams"], total["embodied_grams"]) == approx((960, 0, 60))
    assert (total["embodied_estimated_share"], report["notes"]) == (1, [])
    assert keeper.usage(START)["total"]["market_grams"] == approx(480, rel=0.02)
    assert ["no contract" in note or "no embodied" in note for note in keeper.usage(START)["notes"]] == [
        True
    ] * 2


def test_a_job_keeps_what_it_reserved_and_is_found_by_its_own_number(bench):
    tasks = [
        job(f"7_{n}", 0, 2, cpus=8, gpus=2, raw_id=raw, nodes=("n1", "n2")) for n, raw in enumerate("87")
    ]
    server, keeper = booked(bench, Fleet(tasks), 1)
    assert keeper.ask("job", id="8")["notes"][0].startswith("Provisional")
    go(server, keeper, 3)
    task = keeper.ask("job", id="8")
    assert (task["job_id"], task["partition"], task["gpu_model"], task["notes"]) == (
        "7_0",
        "batch",
        "NVIDIA A100",
        [],
    )
    seconds = [task[f"{name}_seconds"] for name in ("cpu_used", "cpu_reserved", "gpu_busy", "gpu_reserved")]
    assert seconds == approx([hours * HOUR for hours in (16, 32, 4, 8)])
    assert keeper.ask("job", id="7")["tasks"] == 2


def test_time_that_one_job_may_have_lost_marks_only_that_job(bench):
    _, keeper = booked(bench, Fleet([job("1", 0, 3, lost=(START + HOUR, 15)), job("2", 0, 3, team="b")]), 4)
    assert by(keeper, "team", "partial") == {"physics": True, "b": False}
    assert list(by(keeper, "team,factors", "partial").values()) == [False, True]
    assert keeper.ask("job", id="1")["partial"] and not keeper.usage(START + 2 * HOUR)["partial"]


def test_a_job_that_waits_long_for_its_name_takes_its_energy_back(bench):
    server, keeper = bench.site(
        Fleet([own("_idle", 0, 4, 100), job("1", 0.5, 1.5, named_at=START + 2.5 * HOUR)])
    )
    for tenth in range(1, 41):
        go(server, keeper, tenth / 10)
        if tenth == 20:
            assert by(keeper, "team") == approx({"none": 0.2, "_unplaced": 1}, rel=0.02)
    assert by(keeper, "team") == approx({"none": 0.4, "physics": 1}, rel=1e-3)
    assert not keeper.usage(START)["partial"]


def test_old_jobs_lose_their_names_and_no_total_changes(bench):
    fleet = campus()
    old = [
        *fleet.jobs,
        job("secret-run", 2, 30, user="zoltan", job_name="secret", lost=(START + 3 * HOUR, 9)),
    ]
    fleet = Fleet(
        [*old, job("new", 24 * 8, 24 * 8 + 1, user="bob"), job("long", 4, 24 * 8, user="eve")],
        scrape_seconds=600,
    )
    server, keeper = bench.site(fleet, price=EUR)
    for hours in (6, 31, 24 * 10):
        go(server, keeper, hours)

    def totals():
        asked = [
            (labels, field)
            for labels in ("team,day,cluster", "node")
            for field in ("kwh", "grams", "cost", "partial")
        ]
        return [
            by(keeper, *each, start=START + 90 * 60, spread=spread)
            for each in asked
            for spread in ("true", "false")
        ]

    before = totals()
    keeper.restart(ledger=bench.ledger | {"keep_jobs": "1w"})
    scrape = go(server, keeper, 24 * 10 + 1)
    assert totals() == [approx(each) for each in before]
    assert by(keeper, "user") == approx({"bob": 1, "eve": 188, "none": 2.2, "_dropped": 37.5})
    assert set(by(keeper, "job_name", team="physics")) == {"train", "_dropped"}
    keeper.ask("job", 404, id="secret-run")
    assert not scrape.select("wattledger_group_booked_total", user="zoltan")
    keeper.close()
    for path in keeper.directory.iterdir():
        assert b"zoltan" not in path.read_bytes() and b"secret" not in path.read_bytes()


def first_seen_at_noon(bench, minutes, **settings):
    """A job of 1 kW that had run for three days when Prometheus began to scrape it."""
    noon = START + 10 * DAY + 12 * HOUR
    fleet = Fleet([Job("1", noon - 3 * DAY, noon + 30 * DAY, 1000, 0)], start=noon)
    server, keeper = bench.site(fleet, **settings)
    server.run(noon + minutes * 60)
    return keeper, keeper.poll(server.now)


@pytest.mark.parametrize(("period", "hours"), [("day", 24), ("week", 3.5 * 24), ("month", 23.5 * 24)])
@on_sqlite
def test_use_before_the_first_sample_counts_in_a_budget_but_does_not_quicken_its_pace(bench, period, hours):
    _, scrape = first_seen_at_noon(bench, 30, budgets=[{"period": period, "limit": "1000 kWh"}])
    assert figure(scrape, "projected_kwh") == approx(hours, rel=0.01)


@on_sqlite
def test_a_job_tells_all_that_it_used_before_the_first_sample(bench):
    keeper, _ = first_seen_at_noon(bench, 30)
    assert keeper.ask("job", id="1")["opening_kwh"] == approx(72, abs=0.02)
