"""Five weeks on a real Prometheus that keeps 15 days, and is emptied on day 20, with the shipped alerts."""

import math
import subprocess
from collections import defaultdict

import pytest
import yaml
from pytest import approx

from tests.support.budgeting import figure
from tests.support.history import DAY, HOUR, START, Fleet, Job, scraped
from tests.support.keeper import Keeper
from tests.support.programs import ROOT, need
from tests.support.timeline import timeline

pytestmark = pytest.mark.slow

FIRST, DAY_20, MONTH_END, LAST = (START + days * DAY for days in (-3, 19, 31, 32))
TEAMS = ("steady", "office", "doubler")


def make_fleet(doubling=True):
    """Each team would use 90 % of its budget, but one doubles on day 11."""
    workdays = (day for day in range(FIRST, LAST, DAY) if (day - FIRST) // DAY % 7 < 5)
    jobs = [
        Job("1", FIRST + HOUR - 60, LAST, team="steady"),
        *(Job(f"o{day}", day + 9 * HOUR, day + 17 * HOUR, team="office") for day in workdays),
        Job("2", FIRST + HOUR - 60, LAST, team="doubler"),
        *[Job("3", START + 10 * DAY, LAST, team="doubler")] * doubling,
    ]

    def intensity(at):
        return 350 + 100 * math.sin(at // HOUR % 24 / 24 * math.tau)

    return Fleet(jobs, start=FIRST, scrape_seconds=HOUR, intensity=intensity)


@pytest.fixture(scope="module")
def budgets():
    usual = make_fleet(doubling=False)
    limits = {team: usual.grams(START, MONTH_END, team=team) / 0.9 for team in TEAMS}
    return [{"team": team, "period": "month", "limit": f"{limit:.1f} g"} for team, limit in limits.items()]


@pytest.fixture(scope="module")
def scrapes(tmp_path_factory, budgets):
    """The collector's, hour by hour."""
    directory, fleet, scrapes = tmp_path_factory.mktemp("month"), make_fleet(), {}
    settings = {
        "budgets": budgets,
        "grid": timeline(directory / "grid.csv", fleet.intensity, FIRST, LAST + DAY, HOUR),
    }
    with (
        scraped(directory, fleet) as past,
        Keeper(directory, prometheus={"url": past.url}, **settings) as kept,
    ):
        for day in range(FIRST, LAST, DAY):
            past.run(day + DAY)
            scrapes |= {at: kept.poll(at) for at in range(day + HOUR, past.now + 1, HOUR)}
            past.forget(before=past.now + 1 if past.now == DAY_20 else past.now - 15 * DAY)
    return scrapes


def test_a_month_outlives_retention_and_an_emptied_prometheus(tmp_path, scrapes):
    fleet, at = make_fleet(), MONTH_END - HOUR
    for team in TEAMS:
        used, truth = figure(scrapes[at], "used_grams", team=team), fleet.grams(START, at, team=team)
        print(f"{team}: month to date is off by {used / truth - 1:+.4%}")
        assert used == approx(truth, rel=1e-5)
        assert figure(scrapes[at], "partial", team=team) == 0
    assert figure(scrapes[LAST], "partial", team="steady") == 0
    february = fleet.grams(MONTH_END, LAST, team="steady")
    assert figure(scrapes[LAST], "used_grams", team="steady") == approx(february, rel=1e-3)

    over = next(at for at, scrape in scrapes.items() if figure(scrape, "remaining_grams", team="doubler") < 0)
    warning = 'team="doubler", alertname="WattledgerBudgetProjectedOver"'
    check_alerts(
        tmp_path,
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
