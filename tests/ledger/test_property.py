"""A real collector, killed again and again, beside two real replicas that fail in every way."""

import math
import random
import time

import pytest
import requests
from pytest import approx

from tests.support.collector import collector
from tests.support.history import HOUR, Fleet, Job
from tests.support.programs import wait_for
from tests.support.timeline import timeline

pytestmark = pytest.mark.slow
NODES = tuple(f"n{number}" for number in range(6))
STAGE_SECONDS, STAGES = 1200, 15
FAULTS = ("none", "a down", "b down", "both down", "a rolled back", "b rolled back", "node away")


def random_jobs(dice, start, end):
    for number in range(600):
        seconds = math.exp(dice.uniform(math.log(5), math.log(2 * HOUR)))
        begin = dice.uniform(start, end - seconds)
        loads = tuple(dice.uniform(0.6, 1) for _ in range(23))
        nodes = tuple(dice.sample(NODES, dice.choice([1, 1, 1, 2])))
        yield Job(
            str(number),
            begin,
            begin + seconds,
            dice.uniform(50, 700),
            nodes=nodes,
            loads=loads,
            team=f"t{number % 4}",
        )


@pytest.mark.parametrize("seed", [1, 2])
def test_every_job_is_right_through_outages_rollbacks_and_kills(bench, seed):
    dice = random.Random(seed)
    # The collector runs on the real clock, so these five hours reach it as samples that arrive late.
    start = int(time.time() - STAGES * STAGE_SECONDS - 600) // 1800 * 1800
    end = start + STAGES * STAGE_SECONDS
    levels = [300.0]
    for _ in range(STAGES):
        levels.append(levels[-1] * dice.uniform(0.9, 1.1))
    away = {}

    def intensity(at):
        return levels[int(at - start) // 1800]

    fleet = Fleet(
        list(random_jobs(dice, start + 120, end - STAGE_SECONDS)),
        start,
        failed_scrapes=0.02,
        reachable=lambda node, at: node != away.get((at - start) // STAGE_SECONDS),
    )
    servers = {name: bench.prometheus(fleet, name) for name in "ab"}
    settings = {
        "prometheus": {"url": [server.url for server in servers.values()]},
        "ledger": bench.ledger,
        "grid": timeline(bench.directory / "grid.csv", intensity, start, end),
    }
    faults = ["none", *dice.sample(FAULTS * 2, STAGES - 2), "none"]
    for stage, fault in enumerate(faults):
        begin = start + stage * STAGE_SECONDS
        if fault == "node away":
            away[stage] = dice.choice(NODES)
        scrapes = [] if fault == "both down" else list(fleet.scrapes(begin, begin + STAGE_SECONDS))
        with collector(bench.directory, settings) as (process, _):
            for name, server in servers.items():
                if fault != f"{name} down":
                    server.record(scrapes)
                time.sleep(dice.uniform(0, 0.4))
                if fault == f"{name} rolled back":
                    server.roll_back(to=begin)
            process.kill()

    truth = Fleet(fleet.jobs, intensity=intensity)
    with collector(bench.directory, settings) as (_, url):

        def report():
            found = requests.get(
                f"{url}/api/v1/usage", {"from": start, "to": end, "by": "job"}, timeout=60
            ).json()
            return found["total"]["kwh"] == approx(truth.kwh(), rel=1e-6) and not found["partial"] and found

        rows = {row["job_id"]: row for row in wait_for(report, 120, 0.5)["rows"]}
    assert {job_id: row["kwh"] for job_id, row in rows.items()} == approx(
        {job.job_id: truth.kwh(job_id=job.job_id) for job in fleet.jobs}, rel=1e-4
    )
    errors = sorted(abs(row["grams"] / truth.grams(job_id=job_id) - 1) for job_id, row in rows.items())
    percentile_99 = errors[len(errors) * 99 // 100 - 1]
    print(f"gCO2e: 99 % of jobs within {percentile_99:.3%}, the worst {errors[-1]:.2%}")
    assert percentile_99 < 0.005
    assert "Traceback" not in (bench.directory / "collector.log").read_text()
