"""Five weeks on a real Prometheus that keeps 15 days, with the shipped recording and alerting rules."""

import math
import shutil
import subprocess
from collections import defaultdict

import pytest
import yaml
from pytest import approx

from tests.support.budgeting import figure, keeper
from tests.support.history import DAY, HOUR, START, Fleet, History, Job, history
from tests.support.programs import ROOT, need
from wattledger.stack import rules

pytestmark = pytest.mark.slow

FIRST, DAY_20, MONTH_END, LAST = (START + days * DAY for days in (-3, 19, 31, 32))
TEAMS = ("steady", "office", "doubler")


def make_fleet(start=FIRST, doubling=True):
    """Each team would use 90 % of its budget, but one doubles on day 11."""
    workdays = (day for day in range(start, LAST, DAY) if (day - FIRST) // DAY % 7 < 5)
    jobs = [
        Job("1", FIRST + HOUR - 60, LAST, team="steady"),
        *(Job(f"o{day}", day + 9 * HOUR, day + 17 * HOUR, team="office") for day in workdays),
        Job("2", FIRST + HOUR - 60, LAST, team="doubler"),
        *[Job("3", START + 10 * DAY, LAST, team="doubler")] * doubling,
    ]

    def intensity(at):
        return 350 + 100 * math.sin(at // HOUR % 24 / 24 * math.tau)

    return Fleet(jobs, start=start, scrape_seconds=HOUR, intensity=intensity)


@pytest.fixture(scope="module")
def budgets():
    usual = make_fleet(doubling=False)
    limits = {team: usual.grams(START, MONTH_END, team=team) / 0.9 for team in TEAMS}
    return [{"team": team, "period": "month", "limit": f"{limit:.1f} g"} for team, limit in limits.items()]


def follow(past, kept, start, end):
    """The collector's scrapes, hour by hour."""
    scrapes = {}
    for day in range(start, end, DAY):
        past.run(day + DAY)
        scrapes |= {at: kept.poll(at) for at in range(day + HOUR, past.now + 1, HOUR)}
        past.forget(before=past.now - 15 * DAY)
    return scrapes


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, budgets):
    """The scrapes, and the collector's state as it was on day 20."""
    directory, state, copy = map(tmp_path_factory.mktemp, ("prometheus", "state", "copy"))
    with history(directory, make_fleet(), interval=HOUR) as past, keeper(state, past.url, budgets) as kept:
        scrapes = follow(past, kept, FIRST, DAY_20)
        shutil.copytree(state, copy, dirs_exist_ok=True)
        scrapes |= follow(past, kept, DAY_20, LAST)
        assert not past.query("last_over_time(team:wattledger_energy_kwh:total[15d])", START + 16 * DAY)
    return scrapes, copy


def test_a_month_outlives_retention(tmp_path, unbroken):
    check_month(tmp_path, unbroken[0], partial=False)


def test_a_month_outlives_a_prometheus_that_is_emptied_on_day_20(tmp_path, unbroken, budgets):
    before, state = unbroken
    fleet = make_fleet(start=DAY_20)
    with history(tmp_path, fleet) as past, keeper(state, past.url, budgets) as kept:
        # What is lost depends on how soon the new books open, so that goes at the real pace.
        fleet.scrape_seconds = 60
        past.run(DAY_20 + 180)
        fleet.scrape_seconds = HOUR
        hourly = History(past.url, fleet, yaml.safe_load(rules.render(6 * HOUR, HOUR))["groups"], HOUR, 0)
        hourly.now = past.now
        after = follow(hourly, kept, DAY_20, LAST)
    check_month(tmp_path, before | after, partial=True)


def check_month(directory, scrapes, partial):
    fleet, at = make_fleet(), MONTH_END - HOUR
    for team in TEAMS:
        used, truth = figure(scrapes[at], "used_grams", team=team), fleet.grams(START, at, team=team)
        print(f"{team}: month to date is off by {used / truth - 1:+.4%}")
        assert used == approx(truth, rel=1e-3)
        assert figure(scrapes[at], "partial", team=team) == partial
    assert figure(scrapes[LAST], "partial", team="steady") == 0
    february = fleet.grams(MONTH_END, LAST, team="steady")
    assert figure(scrapes[LAST], "used_grams", team="steady") == approx(february, rel=1e-3)

    over = next(at for at, scrape in scrapes.items() if figure(scrape, "remaining_grams", team="doubler") < 0)
    warning = 'team="doubler", alertname="WattledgerBudgetProjectedOver"'
    check_alerts(
        directory,
        list(scrapes.values()),
        firing=[
            *((warning, over - days * DAY) for days in (10, 3, 1)),
            ('team="doubler", alertname="WattledgerBudgetExceeded"', over),
        ],
        never=['team=~"steady|office", alertname!="WattledgerBudgetNearlyUsed"'],
    )


def check_alerts(directory, scrapes, firing, never):
    """Replays what the collector published through the alerting rules."""
    series = defaultdict(lambda: ["_"] * len(scrapes))
    for index, scrape in enumerate(scrapes):
        for sample in scrape.samples:
            labels = ",".join(f'{name}="{value}"' for name, value in sample.labels.items())
            series[f"{sample.name}{{{labels}}}"][index] = f"{sample.value:f}"

    def case(expr, at, *values):
        samples = [{"labels": "{}", "value": value} for value in values]
        return {"expr": f"count({expr})", "eval_time": f"{(at - FIRST) // HOUR - 1}h", "exp_samples": samples}

    test = {
        "interval": "1h",
        "input_series": [{"series": name, "values": " ".join(values)} for name, values in series.items()],
        "promql_expr_test": [
            *(case(f'ALERTS{{alertstate="firing", {labels}}}', at, 1) for labels, at in firing),
            *(case(f"last_over_time(ALERTS{{{labels}}}[35d])", LAST) for labels in never),
        ],
    }
    files = [str(ROOT / "alerts/budgets.rules.yml")]
    path = directory / "replay.yml"
    path.write_text(yaml.safe_dump({"rule_files": files, "evaluation_interval": "1h", "tests": [test]}))
    result = subprocess.run([need("promtool"), "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
