"""Hundreds of jobs over hours, with every ordinary fault at once."""

import random

import pytest
from pytest import approx

from tests.dashboards.grafana import booked
from tests.support.history import HOUR, START, Fleet, Job, history

pytestmark = pytest.mark.slow
NODES = [f"n{number}" for number in range(6)]


def busy_fleet(seed):
    draw = random.Random(seed)
    jobs = []
    for number in range(400):
        seconds = min(max(draw.lognormvariate(4.8, 1.8), 5), 4 * HOUR)
        start = START + draw.uniform(0, 5.5 * HOUR - seconds)
        nodes = tuple(draw.sample(NODES, draw.randint(2, 4) if draw.random() < 0.15 else 1))
        owner = {"team": f"team{number % 4}", "user": f"user{number % 7}"}
        jobs.append(Job(str(number), start, start + seconds, draw.uniform(0, 700), nodes=nodes, **owner))

    by_slot = []
    while len(by_slot) < 80:
        by_slot += [350 * draw.uniform(0.8, 1.2)] * draw.randint(1, 12)
    restarts = {node: [START + draw.uniform(0, 5 * HOUR) for _ in range(2)] for node in NODES}
    return Fleet(
        jobs,
        scrape_seconds=30,
        failed_scrapes=0.02,
        intensity=lambda at: by_slot[int(at - START) // 300],
        reachable=lambda node, at: not any(0 < at - restart < 45 for restart in restarts[node]),
        target_labels=lambda node, at: {"instance": f"{node}-{sum(at > r for r in restarts[node])}:9877"},
    )


def test_every_job_is_booked_through_failed_scrapes_restarts_and_an_outage(tmp_path, seed=1):
    fleet = busy_fleet(seed)
    with history(tmp_path, fleet, failed_evaluations=0.03) as past:
        past.run(START + 3 * HOUR)
        past.outage(until=past.now + 20 * 60)
        past.run(START + 6 * HOUR)
        kwh = past.by("job_id", "last_over_time(job:wattledger_energy_kwh:total[1d])", past.now)
        grams = past.total("last_over_time(team:wattledger_carbon_grams:total[1h])", past.now)
        assert kwh == approx({job.job_id: fleet.kwh(job_id=job.job_id) for job in fleet.jobs}, 1e-6)
        assert grams == approx(fleet.grams(), 0.005)
        for book in "job", "group":
            accounts = booked(past, book, "kwh|grams", START, past.now, "account")
            assert accounts == approx({"kwh": fleet.kwh(), "grams": grams})
        assert not past.query('resets(job:wattledger_booked:total{account!="seconds"}[1d]) > 0', past.now)
        assert not past.query("last_over_time(team:wattledger_gap_kwh:increase1h[1d])", past.now)
