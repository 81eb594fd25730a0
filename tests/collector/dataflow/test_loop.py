import math
import socket
from functools import partial

import grpc
import pytest

from tests.support.budgeting import recording_server
from tests.support.cloud_monitoring import PARTIAL, Worker, cloud_monitoring
from tests.support.collector import NOON, CalendarClock, context, scraped
from tests.support.dataflow import JOB_ID, autoscaling, footprint, n2_standard_4_watts
from tests.support.grid_providers import TOKEN, intensity, providers
from tests.support.programs import free_port
from tests.support.prometheus import prometheus
from wattledger.collector.dataflow.loop import DataflowLoop
from wattledger.collector.dataflow.monitoring import Monitoring

ENERGY = "wattledger_job_energy_joules_total"
HOUR = 3600


class Site:
    def __init__(self, google, clock, state_dir):
        self.google, self.clock, self._state_dir = google, clock, state_dir
        self.loop = None
        self.joules = {}
        """The highest value of each epoch's counters, as the rules would see them."""

    def start(self, projects=("alpha",), dataflow=None, scrapes=2, **settings):
        if self.loop:
            self.loop.close()
        settings["dataflow"] = {"projects": projects, **(dataflow or {})}
        monitoring = Monitoring(self.google.endpoint, self.clock.sleep)
        self.loop = DataflowLoop(context(settings, self.clock, self._state_dir, scrapes), monitoring)
        self.loop.step()
        return self.poll()

    def poll(self, after=0):
        self.clock.sleep(after)
        while not (step := self.loop.step()).pause_seconds:
            pass
        self.step, self.metrics = step, scraped(step)
        for epoch in {sample.labels["epoch"] for sample in self.metrics.select(ENERGY) if not step.draft}:
            assert self.metrics.total(ENERGY, epoch=epoch) >= self.joules.get(epoch, 0)
            self.joules[epoch] = self.metrics.total(ENERGY, epoch=epoch)
        return self.metrics

    def lose_state(self):
        self.loop.close()
        self.loop = None
        for path in self._state_dir.glob("dataflow.*"):
            path.unlink()

    @property
    def kwh(self):
        return sum(self.joules.values()) / 3.6e6

    @property
    def grams(self):
        names = "wattledger_job_mean_intensity_grams_per_kwh", "wattledger_pue"
        return self.kwh * self.metrics.total(names[0]) * self.metrics.total(names[1])

    def gauge(self, name):
        (sample,) = self.metrics.select(f"wattledger_dataflow_{name}")
        return sample.value


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr("google.auth.default", lambda *_, **__: pytest.fail("looked for credentials"))
    monkeypatch.setenv("WATTLEDGER_GRID_TOKEN", TOKEN)
    clock = CalendarClock()
    with cloud_monitoring(now=clock.unix) as google:
        site = Site(google, clock, tmp_path)
        yield site
        site.loop.close()


def test_each_minute_is_booked_once_at_its_own_intensity_through_faults_and_restarts(site):
    workers = autoscaling(NOON)
    site.google.add_job(JOB_ID, workers)
    with providers(site.clock.unix) as server:
        start = partial(site.start, grid={"provider": "electricitymaps", "url": server.url})
        start()
        site.poll(after=40 * 60)
        site.google.faults["utilization"] += [PARTIAL] * 4
        assert site.poll(after=31 * 60).total("wattledger_source_up", source="dataflow/alpha") == 0
        site.google.faults["uptime"] += [grpc.StatusCode.RESOURCE_EXHAUSTED]
        site.poll(after=7)
        site.clock.sleep(20 * 60)
        start()
        assert (site.gauge("workers"), site.gauge("vcpus")) == (50, 200)
        assert 480 <= site.gauge("lag_seconds") < 540
        site.metrics.lint()
        start()
        site.poll(after=2 * HOUR)
    assert (site.kwh, site.grams) == pytest.approx(footprint(workers, partial(intensity, "BE")), rel=1e-8)
    assert len(site.joules) == 1
    assert site.metrics.total("wattledger_device_energy_joules_total") == pytest.approx(
        site.kwh * 3.6e6, abs=1e-6
    )
    gauges = "workers", "coverage_ratio", "fallback_ratio", "live_intensity_ratio"
    assert list(map(site.gauge, gauges)) == [0, 1, 0, 1]


def test_a_finished_job_is_held_then_leaves_and_is_not_booked_again(site):
    workers = [Worker(NOON - 20 * HOUR, NOON - 19 * HOUR)]
    site.google.add_job("finished", workers)
    site.google.add_job("too-old", [Worker(NOON - 30 * HOUR, NOON - 29 * HOUR)])
    site.start()
    assert site.poll(after=600).select(ENERGY)
    assert not site.poll(after=120).select(ENERGY)
    assert not site.start().select(ENERGY)
    assert site.kwh == pytest.approx(footprint(workers)[0])


def test_it_catches_up_after_days(site):
    site.start()
    workers = [Worker(NOON + 20 * HOUR, NOON + 30 * HOUR)]
    site.google.add_job(JOB_ID, workers)
    site.clock.sleep(47 * HOUR)
    site.start()
    assert site.kwh == pytest.approx(footprint(workers)[0])


def test_an_outage_past_googles_retention_shows_as_a_gap(site):
    site.start()
    assert site.poll(after=45 * 24 * HOUR).total("wattledger_gap_seconds_total") == 3 * 24 * HOUR


@pytest.mark.parametrize("late", ["utilization", ""])
def test_series_that_come_later_than_they_should_are_waited_for(site, late):
    workers = [Worker(NOON, NOON + 1200, 0.1), Worker(NOON, NOON + 1200, 0.9)]
    site.google.add_job(JOB_ID, workers)
    for stored in site.google.series:
        stored.delay = 900 if stored.metric.endswith(late) else stored.delay
    site.start()
    for _ in range(8):
        site.poll(after=300)
    assert (site.kwh, site.gauge("fallback_ratio")) == (pytest.approx(footprint(workers)[0]), 0)


@pytest.mark.parametrize("reading", [None, -1.0, math.nan, math.inf])
def test_a_missing_or_impossible_utilisation_takes_the_one_before_and_shifts_no_other(site, reading):
    hole = NOON - 3000
    site.google.add_job(JOB_ID, [Worker(NOON - HOUR, NOON - 1800, lambda end: (NOON - end) / HOUR)])
    (stored,) = (stored for stored in site.google.series if stored.metric.endswith("cpu/utilization"))
    loads = stored.points | {hole: stored.points[hole - 60]}
    stored.points = {end: load for end, load in (loads | {hole: reading}).items() if load is not None}
    site.start()
    assert site.kwh == pytest.approx(
        footprint([Worker(NOON - HOUR, NOON - 1800, lambda end: loads.get(end, 0))])[0]
    )


def test_job_level_figures_stand_in_for_missing_workers_and_say_so(site):
    workers = [Worker(NOON - HOUR, NOON - 1800, 0.8, visible=index > 0) for index in range(4)]
    site.google.add_job(JOB_ID, workers, job_load=0.8)
    site.start()
    assert site.kwh == pytest.approx(footprint(workers)[0])
    assert (site.gauge("coverage_ratio"), site.gauge("fallback_ratio")) == (0.75, 0.25)


def test_a_job_that_began_before_the_look_back_says_what_it_lacks(site):
    site.google.add_job(JOB_ID, [Worker(NOON - 3 * HOUR - 480, NOON)])
    site.start(dataflow={"lookback_hours": 1})
    assert (site.gauge("unbooked_vcpu_seconds"), site.gauge("coverage_ratio")) == (4 * 2 * HOUR, 1)
    assert site.gauge("power_watts") == pytest.approx(n2_standard_4_watts(0.5))


def test_gpu_watts_are_taken_as_measured_and_their_absence_is_reported(site):
    site.google.add_job("metered", [Worker(NOON - 1080, NOON, machine_type="g2-standard-4", gpu_watts=61)])
    site.google.add_job("blind", [Worker(NOON - 1080, NOON, machine_type="g2-standard-4")])
    metrics = site.start()
    assert metrics.total(ENERGY, component="gpu") == 61 * 600
    assert metrics.total("wattledger_device_energy_joules_total", method="integrated") == 61 * 600
    assert ["job blind" in health.detail for health in site.step.health if health.state == "down"] == [True]


def test_zone_and_pue_follow_the_workers_not_the_site(site):
    site.google.add_job(JOB_ID, [Worker(NOON - HOUR, NOON, zone="asia-southeast1-a")], region="us-central1")
    metrics = site.start(cluster="lab", pue=1.8, grid={"zone": "DE", "intensity": 5})
    place = {"node": "dataflow/asia-southeast1", "grid_zone": "SG", "cluster": "lab"}
    assert metrics.select(ENERGY, scheduler="dataflow", **place)
    assert metrics.total("wattledger_grid_default_grams_per_kwh", **place) == 483
    assert site.grams == pytest.approx(site.kwh * 1.13 * 483)


def test_a_new_pue_does_not_reprice_the_past(site):
    site.google.add_job(JOB_ID, [Worker(NOON - HOUR, NOON)])
    site.start()
    grams = site.grams
    site.start(dataflow={"pue": 2})
    assert site.grams == pytest.approx(grams)


def test_a_refused_project_backs_off_and_delays_no_other(site):
    site.google.denied.add("alpha")
    site.google.add_job(JOB_ID, [Worker(NOON - HOUR, NOON)], project="beta")
    assert site.start(["alpha", "beta"]).select(ENERGY)
    assert [
        "monitoring.viewer" in health.remedy for health in site.step.health if health.state == "down"
    ] == [True]
    for _ in range(20):
        site.poll(after=10)
    assert sum(request.name == "projects/alpha" for request in site.google.requests) == 6


def test_a_job_that_two_projects_show_is_booked_once(site):
    workers = [Worker(NOON - 5 * HOUR, NOON - 4 * HOUR)]
    for project in ("alpha", "beta"):
        site.google.add_job(JOB_ID, workers, project=project)
    site.start()
    site.poll(after=HOUR)
    site.start(["alpha", "beta"])
    assert site.kwh == pytest.approx(footprint(workers)[0])


def test_reads_are_few(site):
    site.start()
    assert len(site.google.requests) == 1
    for index in range(120):
        site.google.add_job(f"job-{index}", [Worker(NOON - 300, NOON - 180)])
    site.poll(after=299)
    site.poll(after=1)
    assert len(site.google.requests) == 1 + 7
    assert (len(site.joules), site.gauge("series_read_total")) == (120, 1 + 4 * 120 + 1)


def test_damaged_books_do_not_book_the_last_day_again(site, tmp_path):
    site.google.add_job(JOB_ID, [Worker(NOON - 5 * HOUR, NOON - 4 * HOUR)])
    site.google.add_job("just-ended", [Worker(NOON - HOUR, NOON - 600)])
    site.start()
    kwh = site.kwh
    site.loop.close()
    site.loop = None
    (tmp_path / "dataflow.db").write_bytes(b"x" * 5000)
    site.google.denied.add("alpha")
    site.start()
    site.google.denied.clear()
    site.start()
    site.poll(after=300)
    assert site.kwh == kwh


@pytest.mark.parametrize(("added", "away_hours"), [({}, 30), ({"project": "the-scrapes-own"}, 0)])
def test_with_its_state_lost_it_goes_on_from_what_prometheus_saw(site, tmp_path, added, away_hours):
    jobs = {
        "ended": [Worker(NOON - 5 * HOUR, NOON - 4 * HOUR)],
        "just-ended": [Worker(NOON - HOUR, NOON - 600)],
        "running": [Worker(NOON - HOUR, NOON + HOUR)],
        "awaited": [Worker(NOON - HOUR, NOON + HOUR), Worker(NOON - HOUR, NOON + HOUR, visible=False)],
        "meanwhile": [Worker(NOON + 600, NOON + 900)],
    }
    for job_id, workers in jobs.items():
        site.google.add_job(job_id, workers)
    with prometheus(tmp_path / "prometheus") as server:
        name = "wattledger_dataflow_booked_time_seconds"
        server.write(
            (
                {"__name__": name, **sample.labels, **added}
                | {f"exported_{label}": sample.labels[label] for label in added},
                [(NOON, sample.value)],
            )
            for sample in site.start(prometheus={"url": server.url}).select(name)
        )
        site.lose_state()
        site.clock.sleep(1800)
        if away_hours:
            nowhere = {"url": f"127.0.0.1:{free_port()}"}
            site.start(prometheus=nowhere, scrapes=0)
            site.clock.sleep(away_hours * HOUR)
            assert site.start(prometheus=nowhere, scrapes=1).select(ENERGY)
        metrics = site.start(prometheus={"url": server.url})
    assert not metrics.select("wattledger_dataflow_unbooked_vcpu_seconds")
    site.poll(after=2 * HOUR)
    assert site.kwh == pytest.approx(sum(footprint(workers)[0] for workers in jobs.values()))


def test_a_prometheus_that_never_answers_does_not_prevent_the_look_back(site, monkeypatch):
    monkeypatch.setattr("wattledger.collector.dataflow.resume.TIMEOUT_SECONDS", 0.05)
    workers = [Worker(NOON - 5 * HOUR, NOON - 4 * HOUR)]
    site.google.add_job(JOB_ID, workers)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        metrics = site.start(prometheus={"url": f"127.0.0.1:{silent.getsockname()[1]}"})
    assert metrics.total(ENERGY) / 3.6e6 == pytest.approx(footprint(workers)[0])


def test_a_prometheus_that_scrapes_but_does_not_answer_gets_the_look_back_after_ten_minutes(site):
    workers = [Worker(NOON - 5 * HOUR, NOON - 4 * HOUR)]
    site.google.add_job(JOB_ID, workers)
    with recording_server(503) as (url, _):
        site.start(prometheus={"url": url})
        site.poll(after=599)
        assert site.kwh == 0
        metrics = site.poll(after=1)
    assert site.kwh == pytest.approx(footprint(workers)[0])
    # To the rules it is new, and it stays for as long as any finished job.
    assert metrics.total("wattledger_job_start_time_seconds") == site.clock.unix()
    assert site.poll(after=600).select(ENERGY)


def test_a_prometheus_that_turns_out_to_hold_nothing_gets_the_look_back(site):
    workers = [Worker(NOON - 23 * HOUR, NOON - 22 * HOUR)]
    site.google.add_job(JOB_ID, workers)
    site.start(scrapes=0)
    site.clock.sleep(5 * HOUR)
    with recording_server(reply=b'{"status": "success", "data": {"result": []}}') as (url, _):
        site.start(scrapes=0, prometheus={"url": url})
    assert site.kwh == pytest.approx(footprint(workers)[0])


@pytest.mark.parametrize("unknown", ["total_vcpu_time", "uptime", "cpu/utilization"])
def test_a_metric_that_the_project_does_not_know_is_done_without(site, unknown):
    workers = [Worker(NOON - HOUR, NOON - 1800)]
    site.google.add_job(JOB_ID, workers)
    site.google.faults[unknown] += [grpc.StatusCode.NOT_FOUND] * 9
    site.start(dataflow={"model": "ccf"})
    assert (site.metrics.total("wattledger_source_up", source="dataflow/alpha"), site.kwh > 0) == (1, True)
    assert site.gauge("fallback_ratio") == (unknown == "cpu/utilization")


def test_a_provider_that_is_down_leaves_the_yearly_figure_flagged(site):
    workers = [Worker(NOON - HOUR, NOON - 1800)]
    site.google.add_job(JOB_ID, workers)
    with providers(site.clock.unix) as server:
        server.token = "another"
        site.start(grid={"provider": "electricitymaps", "url": server.url})
    assert (site.grams, site.gauge("live_intensity_ratio")) == (pytest.approx(footprint(workers)[1]), 0)
