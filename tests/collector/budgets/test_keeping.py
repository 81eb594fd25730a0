"""The budgets of the collector, on a real Prometheus."""

import pytest
from pytest import approx

from tests.support.budgeting import figure
from tests.support.history import DAY, HOUR, START, Fleet, Job, scraped
from tests.support.keeper import Keeper
from tests.support.programs import free_port

MINUTE = 60
SOON = START - 3 * HOUR
ODD = 'a "b" \\ .*} or vector(1) #'
PHYSICS = {"team": "physics", "period": "month", "limit": "500 kg"}
NOWHERE = {"url": f"http://127.0.0.1:{free_port()}"}


def keeper(directory, url, budgets, **settings):
    return Keeper(directory / "state", prometheus={"url": url}, budgets=budgets, **settings)


def steady_fleet():
    return Fleet([Job("1", SOON + MINUTE, START + 9 * DAY)], start=SOON, scrape_seconds=300)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Six hours around the new year. The nodes have gone by the end."""
    end = START + 2 * HOUR
    jobs = [
        Job("1", SOON + MINUTE, end),
        Job("2", START + 600, START + HOUR, user="bob", job_name=ODD, nodes=("n1", "n2")),
        Job("3", SOON + HOUR, end, team="vision", user="bob", gpu_watts=900, nodes=("vm",)),
        Job("4", SOON + HOUR, end, team="none", user="none", scheduler="node", gpu_watts=5000),
        Job("5", START + 900, START + 903, team="bio"),
        Job("6", START, START + HOUR, team="etl", scheduler="dataflow", nodes=("dataflow/p",), late=300),
        Job("7", START, START + HOUR, team="demo", cluster="other", nodes=("vm",)),
    ]
    fleet = Fleet(
        jobs,
        start=SOON,
        scrape_seconds=300,
        origin="guess",
        modelled_nodes=frozenset({"vm"}),
        reachable=lambda node, at: at < end + 900,
    )
    with scraped(tmp_path_factory.mktemp("busy"), fleet) as past:
        past.run(START + 3 * HOUR)
        yield past


def test_every_scope_counts_its_own_jobs_in_its_own_period_after_the_nodes_have_gone(busy, tmp_path):
    budgets = [
        PHYSICS,
        {"period": "year", "limit": "1 MWh"},
        {"user": "bob", "period": "day", "limit": "1 kg"},
        {"team": "physics", "user": "bob", "period": "quarter", "limit": "1 t"},
        {"job_name": ODD, "period": "month", "limit": "1 t"},
        {"team": "*", "period": "month", "limit": "7 kg"},
    ]
    with keeper(tmp_path, busy.url, budgets) as kept:
        scrape = kept.poll(busy.now)
    scrape.lint()
    truth = busy.fleet
    used = {s.labels["budget"]: s.value for s in scrape.select("wattledger_budget_used_grams")}
    assert used == approx(
        {
            **{
                f"team {t} per month": truth.grams(START, team=t)
                for t in ("physics", "vision", "bio", "etl", "demo")
            },
            "user bob per day": truth.grams(START, user="bob"),
            "team physics, user bob per quarter": truth.grams(job_id="2"),
            f"job {ODD} per month": truth.grams(job_id="2"),
        },
    )
    assert figure(scrape, "used_kwh", scope="site") == approx(truth.kwh(START))
    assert figure(scrape, "limit_grams", team="physics", period="month") == 500_000
    assert figure(scrape, "remaining_grams", team="bio") == approx(7000 - truth.grams(team="bio"))
    assert (
        scrape.total("wattledger_budget_partial") == scrape.total("wattledger_budget_unmatched_seconds") == 0
    )


def test_two_budgets_for_each_that_overlap_publish_one_limit(busy, tmp_path):
    budgets = [PHYSICS | {"team": "*", "user": "bob", "limit": "1 kg"}, PHYSICS | {"user": "*"}]
    with keeper(tmp_path, busy.url, budgets) as kept:
        scrape = kept.poll(busy.now)
    limits = [figure(scrape, "limit_grams", team=team, user="bob") for team in ("physics", "vision")]
    assert limits == [500_000, 1000]


def test_a_period_starts_at_local_midnight_and_is_partial_if_the_ledger_began_later(busy, tmp_path):
    budgets = [PHYSICS, PHYSICS | {"period": "week"}]
    with keeper(tmp_path, busy.url, budgets, timezone="Europe/Berlin") as kept:
        scrape = kept.poll(busy.now)
    month = busy.fleet.grams(START - HOUR, team="physics")
    assert figure(scrape, "used_grams", period="month") == approx(month)
    assert figure(scrape, "period_start_time_seconds", period="month") == START - HOUR
    assert figure(scrape, "used_grams", period="week") == approx(busy.fleet.grams(team="physics"))
    assert [figure(scrape, "partial", period=period) for period in ("month", "week")] == [0, 1]


def test_polling_often_and_restarting_give_the_same_as_one_late_reading(busy, tmp_path):
    with keeper(tmp_path, busy.url, [PHYSICS]) as kept:
        for count, at in enumerate(range(START - HOUR, busy.now, 700)):
            last_scrape = (at + 1) // 300 * 300 - 1
            expected = busy.fleet.grams(START if at >= START else SOON, last_scrape, team="physics")
            assert figure(kept.poll(at), "used_grams") == approx(expected)
            if count % 5 == 0:
                kept.restart()


def test_a_budget_added_later_reads_back_to_its_own_start(busy, tmp_path):
    with keeper(tmp_path, busy.url, [PHYSICS | {"period": "day"}]) as kept:
        kept.poll(START + DAY + HOUR)  # So late that a day's budget has no use for the first hours.
        kept.restart(budgets=[PHYSICS | {"period": "week"}])
        used = figure(kept.poll(START + DAY + 2 * HOUR), "used_grams")
    assert used == approx(busy.fleet.grams(team="physics"))


def test_without_prometheus_use_is_kept_and_marked_but_never_made_up(busy, tmp_path):
    with keeper(tmp_path, NOWHERE["url"], [PHYSICS]) as kept:
        scrape = kept.poll(busy.now)
        assert (figure(scrape, "limit_grams"), figure(scrape, "used_grams")) == (500_000, None)
        assert scrape.total("wattledger_source_up", source=f"prometheus/{NOWHERE['url']}") == 0
        kept.restart(prometheus={"url": busy.url})
        used = figure(kept.poll(busy.now), "used_grams")
        kept.restart(budgets=[{"user": "ada", "period": "day", "limit": "1 g"}])
        kept.poll(busy.now)
        kept.restart(budgets=[PHYSICS | {"limit": "1 t"}], prometheus=NOWHERE)
        scrape = kept.poll(busy.now + HOUR)
        assert [figure(scrape, name) for name in ("used_grams", "partial")] == [used, 1]
        assert not scrape.select("wattledger_budget_burn_ratio")
        assert figure(kept.poll(START + 31 * DAY + HOUR), "used_grams") is None


def test_a_cap_shows_the_jobs_near_it_and_yields_to_a_narrower_cap(busy, tmp_path):
    caps = [{"period": "run", "limit": "0.6 kWh"}, {"team": "vision", "period": "run", "limit": "9 kWh"}]
    with keeper(tmp_path, busy.url, caps) as kept:
        scrape = kept.poll(START + HOUR + 300)
    used = {
        (s.labels["budget"], s.labels["job_id"]): s.value for s in scrape.select("wattledger_budget_used_kwh")
    }
    assert used.keys() == {
        ("site per run (energy)", "1"),
        ("site per run (energy)", "2"),
        ("team vision per run (energy)", "3"),
    }
    assert used["site per run (energy)", "2"] == approx(busy.fleet.kwh(job_id="2"))
    assert figure(scrape, "limit_kwh", scope="site") == 0.6


def test_a_misspelt_team_and_use_that_rests_on_estimates_are_published(busy, tmp_path):
    budgets = [PHYSICS | {"team": team} for team in ("Physics", "vision", "etl")]
    with keeper(tmp_path, busy.url, budgets) as kept:
        scrape = kept.poll(busy.now)
    assert figure(scrape, "unmatched_seconds", team="Physics") == approx(6 * HOUR, abs=600)
    assert figure(scrape, "estimated_ratio", team="vision", reason="model") == approx(0.1)
    assert figure(scrape, "estimated_ratio", team="vision", reason="guess") == approx(1)
    assert figure(scrape, "estimated_ratio", team="etl", reason="model") == 0


def test_lost_readings_make_the_budgets_of_that_nodes_jobs_partial_for_that_period(tmp_path):
    gaps = {
        "hole": (START + 1200, "wrap", 600),
        "yesterday": (START - 600, "wrap", 600),
        "restart": (START + 1200, "restart", 8),
        "boot": (START + 1200, "reboot", 600),
        "new": (START - DAY, "wrap", 600),
    }
    jobs = [Job(node, START - 1500, START + DAY, team=node, nodes=(node,)) for node in gaps]
    fleet = Fleet(jobs, START - 1800, 300, gaps=gaps, reachable=lambda node, at: node != "new" or at > START)
    budgets = [PHYSICS | {"team": "*"}, {"period": "day", "limit": "1 t"}]
    with scraped(tmp_path, fleet) as past, keeper(tmp_path, past.url, budgets) as kept:
        past.run(START + HOUR)
        kept.poll(past.now)
        kept.restart(prometheus=NOWHERE)
        scrape = kept.poll(past.now)
    assert {team: figure(scrape, "partial", team=team) for team in gaps} == {t: t == "hole" for t in gaps}
    assert figure(scrape, "partial", scope="site") == 1


def test_an_outage_over_the_month_end_is_divided_between_the_months_and_is_no_spike(tmp_path):
    fleet = steady_fleet()
    with scraped(tmp_path, fleet) as past, keeper(tmp_path, past.url, [PHYSICS]) as kept:
        past.run(START - HOUR)
        before = figure(kept.poll(past.now), "burn_ratio", window="short")
        past.outage(START + 2 * HOUR)
        for _ in range(3):
            past.run(past.now + 300)
            scrape = kept.poll(past.now)
            assert figure(scrape, "used_grams") == approx(fleet.grams(START, past.now - 1))
            assert figure(scrape, "burn_ratio", window="short") == approx(before, rel=0.01)
    assert figure(scrape, "partial") == 0


def test_a_collector_that_was_away_past_retention_keeps_a_running_job_whole(tmp_path):
    fleet = Fleet([Job("1", SOON + MINUTE, START + 9 * DAY)], start=SOON, scrape_seconds=HOUR)
    with scraped(tmp_path, fleet) as past, keeper(tmp_path, past.url, [PHYSICS]) as kept:
        past.run(START + 3 * DAY)
        kept.poll(START + 5 * HOUR)
        past.forget(before=START + 2 * DAY)
        scrape = kept.poll(past.now)
    assert (figure(scrape, "used_grams"), figure(scrape, "partial")) == (
        approx(fleet.grams(START, past.now - 1)),
        0,
    )
