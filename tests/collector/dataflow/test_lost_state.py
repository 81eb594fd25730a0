"""A real collector whose look back may repeat what a real Prometheus has already counted."""

import shutil
import time

import pytest

from tests.support.cloud_monitoring import Worker, cloud_monitoring
from tests.support.collector import collector
from tests.support.dataflow import footprint
from tests.support.programs import free_port, wait_for
from tests.support.prometheus import prometheus, scraping
from tests.support.scrape import scrape
from wattledger.stack import rules

HOUR = 3600


@pytest.mark.slow
def test_a_first_look_back_needs_no_prometheus_and_is_not_repeated_when_state_and_prometheus_go(tmp_path):
    def team_kwh_with(job_id):
        job, team = (
            f'job:wattledger_energy_kwh:total{{job_id="{job_id}"}}',
            "team:wattledger_energy_kwh:total",
        )
        return wait_for(
            lambda: server.total(f"{team} and on () timestamp({team}) >= on () timestamp({job})"), 120
        )

    now, port, prometheus_port = int(time.time()), free_port(), free_port()
    first, second = [Worker(now - 5 * HOUR, now - 4 * HOUR)], [Worker(now - HOUR, now - 1800)]
    (tmp_path / "ledger.yml").write_text(rules.render(interval_seconds=1))
    config = scraping(f"127.0.0.1:{port}", rules=[tmp_path / "ledger.yml"])
    with cloud_monitoring() as google:
        google.add_job("first", first)
        google.add_job("second", second)
        dataflow = {"projects": ["alpha"], "endpoint": google.endpoint}
        # This collector does not know where Prometheus is, and stops short of the second job.
        with (
            prometheus(tmp_path / "prometheus", config, port=prometheus_port) as server,
            collector(tmp_path, {"dataflow": dataflow | {"delay_seconds": 2 * HOUR}}, port),
        ):
            assert team_kwh_with("first") == pytest.approx(footprint(first)[0])
        shutil.rmtree(tmp_path / "state")
        with collector(tmp_path, {"dataflow": dataflow, "prometheus": {"url": server.url}}, port) as (_, url):
            wait_for(lambda: scrape(url).select("wattledger_job_energy_joules_total", job_id="first"))
            with prometheus(tmp_path / "prometheus", config, port=prometheus_port) as server:
                assert team_kwh_with("second") == pytest.approx(footprint(first + second)[0])
