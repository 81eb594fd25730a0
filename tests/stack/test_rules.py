"""The shipped rules on simulated time: one history with many small cases, and a few of their own."""

import pytest
from pytest import approx

from tests.support.history import DAY, HOUR, START, Fleet, Job, history
from wattledger.booked import booked

END = START + HOUR
CLASHING = {"pod": "exporter-x", "namespace": "monitoring", "node": "host", "team": "sre", "zone": "a"}
CLASHING |= {"cluster": "outer", "user": "root"}


def intensity(at):
    """Live for 20 minutes at a time, never the default figure."""
    return 100.0 + 200 * (at // 1200 % 3)


def target_labels(node, at):
    if node == "moved":
        return {"instance": f"10.0.0.{1 + (at > START + 900)}:9877"}
    return CLASHING if node in ("clash", "dataflow/clash") else {}


def job(name, start, end, **fields):
    """A job with a team of its own."""
    return Job(name, START + start, START + end, **{"team": name, "nodes": (name,)} | fields)


def flow(name, **fields):
    return job(name, 600, 2100, scheduler="dataflow", nodes=(f"dataflow/{name}",), late=420, **fields)


JOBS = [
    job("first", 1, 600),
    job("wide", 300, 1500, nodes=("n1", "n2")),
    job("wide", 300, 3000, nodes=("n3",)),
    job("requeued", 120, 480),
    job("requeued", 2400, 2700),
    job("once", 600, 610),
    job("moved", 120, 1800),
    job("clash", 120, 1800, cluster="lab"),
    job("vm", 120, 1800, gpu_watts=300, cpu_watts=100, idle_share=0.1),
    job("old", -7 * DAY, 2 * HOUR),
    job("twin", 120, 600, cluster="east", gpu_watts=100),
    job("twin", 120, 600, cluster="west", gpu_watts=900, grid_zone="FR"),
    flow("flow"),
    flow("clash", team="clash-flow", cluster="lab"),
]
TEAMS = sorted({job.team for job in JOBS} - {"old"})


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    fleet = Fleet(
        JOBS,
        intensity=intensity,
        modelled_nodes={"vm"},
        target_labels=target_labels,
        reachable=lambda node, at: node != "once" or START + 610 < at < START + 670,
    )
    with history(tmp_path_factory.mktemp("past"), fleet) as past:
        past.run(END)
        yield past


def final(past, name, by="team"):
    return past.by(by, f"last_over_time({name}[1d])", past.now)


def test_each_job_team_and_user_has_its_true_energy_and_carbon(past):
    """Among them: a job seen in one scrape, a requeue, a new `instance`, clashing labels, late minutes."""
    kwh = {team: past.fleet.kwh(team=team) for team in TEAMS}
    grams = {team: past.fleet.grams(team=team) for team in TEAMS}
    assert kwh["once"] == approx(3000 / 3.6e6)
    for level in "job", "team", "user":
        assert final(past, f'{level}:wattledger_energy_kwh:total{{team!="old"}}') == approx(kwh)
        assert final(past, f'{level}:wattledger_carbon_grams:total{{team!="old"}}') == approx(grams, 2e-3)


def test_a_job_has_its_job_labels_and_no_others(past):
    [(labels, _)] = past.query('job:wattledger_energy_kwh:total{team="clash"}', START + 900)
    assert labels == {
        "__name__": "job:wattledger_energy_kwh:total",
        "cluster": "lab",
        "scheduler": "slurm",
        "job_id": "clash",
        "job_name": "train",
        "team": "clash",
        "user": "ada",
        "grid_zone": "DE",
    }


def test_two_clusters_with_the_same_job_id_and_node_name_stay_apart(past):
    assert final(past, 'job:wattledger_energy_kwh:total{job_id="twin"}', "cluster") == approx(
        {cluster: past.fleet.kwh(cluster=cluster) for cluster in ("east", "west")}
    )


def test_an_old_job_opens_with_its_counters_but_outside_the_running_totals(past):
    fleet, first_scrape, last_scrape = past.fleet, START + 59, END - 1
    opening_kwh = fleet.kwh(end=first_scrape, team="old")
    assert final(past, "job:wattledger_energy_kwh:total")["old"] == approx(
        fleet.kwh(end=last_scrape, team="old")
    )
    assert final(past, "team:wattledger_energy_kwh:total")["old"] == approx(
        fleet.kwh(first_scrape, last_scrape, team="old")
    )
    accounts = final(past, 'job:wattledger_booked:total{team="old"}', "account")
    assert accounts["opening_kwh"] == approx(opening_kwh)
    assert accounts["opening_seconds"] + accounts["seconds"] == 7 * DAY + HOUR - 1
    assert accounts["opening_grams"] == approx(opening_kwh * fleet.pue * fleet.default_intensity)
    assert final(past, "job:wattledger_carbon_grams:total")["old"] == approx(
        accounts["opening_grams"] + accounts["grams"]
    )
    assert past.by("team", "team:wattledger_gap_kwh:increase1h", END) == approx({"old": opening_kwh})


def test_accounts_tell_idle_modelled_and_duration(past):
    accounts = past.by("account", booked("job", "kwh|idle_kwh|modelled_kwh|seconds", DAY, 'team="vm"'), END)
    kwh = past.fleet.kwh(team="vm")
    assert accounts == approx({"kwh": kwh, "idle_kwh": kwh * 0.1, "modelled_kwh": kwh / 4, "seconds": 1680})
    assert past.by("team", booked("group", "modelled_kwh", DAY), END).keys() == {"vm", "flow", "clash-flow"}
    seconds = past.by("team", booked("job", "seconds", DAY), END)
    assert (seconds["wide"], seconds["once"]) == (2700, 10)


@pytest.mark.parametrize("book", ["job", "group"])
def test_a_range_may_cut_through_jobs(past, book):
    start, end = START + 540, START + 1560
    got = past.by("team", booked(book, "kwh", end - start, 'scheduler="slurm"'), end)
    true = {job.team: past.fleet.kwh(start - 1, end - 1, team=job.team) for job in JOBS if not job.late}
    assert got == approx({team: kwh for team, kwh in true.items() if kwh})
    assert past.by(
        "team", booked(book, "kwh", end - start, 'scheduler="slurm"', ahead=True), start
    ) == approx(got)


def test_live_panels_show_watts_and_grams_a_second(past):
    at = START + 1140
    for level in "job", "group":
        assert past.total(f'{level}:wattledger_power_watts:rate{{team="wide"}}', at) == approx(900)
        assert past.total(f'{level}:wattledger_carbon_grams:rate{{team="wide"}}', at) == approx(
            900 / 3.6e6 * 1.2 * intensity(at)
        )
    assert past.by("grid_zone", "zone:wattledger_intensity_grams_per_kwh:avg", at) == approx(
        {"DE": 100, "FR": 100}
    )


def test_a_dataflow_job_shows_the_collectors_watts(past):
    assert past.total('job:wattledger_power_watts:rate{team="flow"}', START + 1080) == approx(300)


def test_a_finished_job_leaves_no_series_behind(past):
    assert past.query('{job_id="first"}', START + 900)
    assert not past.query('{job_id="first", __name__!~".*:hourly"}', END)


@pytest.mark.parametrize("origin", ["fixed", "guess"])
def test_carbon_says_how_it_was_priced_and_late_minutes_keep_their_own_basis(tmp_path, origin):
    backfilled = job("flow", 0, 600, scheduler="dataflow", nodes=("dataflow/eu",), late=1200)
    fleet = Fleet(
        [job("a", 0, 900), backfilled],
        origin=origin,
        intensity=lambda at: 50.0 if at >= START + 600 else None,
    )
    with history(tmp_path, fleet, interval=300) as past:
        past.run(START + 2100)
        grams = past.by("basis", booked("group", "grams", HOUR), past.now)
    assert grams == approx({origin: fleet.grams(end=START + 600), "live": fleet.grams(START + 600)}, 0.01)


@pytest.mark.parametrize("live", [None, 50.0])
def test_gauges_that_name_only_their_node_still_give_energy_and_carbon(tmp_path, live):
    class Bare(Fleet):
        def _metrics(self, place, at):
            for name, labels, value in super()._metrics(place, at):
                if name in ("wattledger_pue", "wattledger_grid_default_grams_per_kwh"):
                    yield name, {"node": labels["node"]}, value
                elif name != "wattledger_job_duration_seconds":
                    yield name, labels, value

    fleet = Bare([job("a", 1, 240, cluster="lab")], intensity=lambda at: live)
    with history(tmp_path, fleet) as past:
        past.run(START + 300)
        for level in "job", "team", "user":
            assert past.total(f"{level}:wattledger_energy_kwh:total", past.now) == approx(fleet.kwh())
            assert past.total(f"{level}:wattledger_carbon_grams:total", past.now) == approx(fleet.grams())


def test_an_intensity_that_the_collector_has_withdrawn_is_not_used(tmp_path):
    fleet = Fleet([job("a", 0, HOUR)], intensity=lambda at: 50.0 if at < START + 60 else None)
    with history(tmp_path, fleet) as past:
        age = {"__name__": "wattledger_grid_intensity_age_seconds", "grid_zone": "DE"}
        price = {"__name__": "wattledger_price_per_kwh", "node": "a", "currency": "EUR"}
        past.write([(age, [(START + 150, 9000)]), (price, [(START + 150, 0.25)])])
        past.run(START + 180)
        in_force = "zone:wattledger_intensity_grams_per_kwh:avg"
        assert past.by("basis", in_force, START + 120) == approx({"live": 50})
        assert past.by("basis", in_force, START + 180) == approx({"yearly": 400})
        assert past.by("currency", "zone:wattledger_price_per_kwh:avg", past.now) == approx({"EUR": 0.3})


def test_a_lost_provider_is_followed_by_its_last_value_and_then_the_yearly_one(tmp_path):
    fleet = Fleet([job("a", 0, 4 * HOUR)], intensity=lambda at: 50.0 if at < START + HOUR else None)
    with history(tmp_path, fleet, interval=600) as past:
        past.run(START + 5 * HOUR)
        grams = past.by("basis", booked("group", "grams", DAY), past.now)
    assert grams["live"] / 50 + grams["yearly"] / 400 == approx(fleet.kwh() * 1.2)
    assert grams["live"] / 50 == approx(fleet.kwh(end=START + 3 * HOUR) * 1.2, 0.06)


def test_an_emptied_prometheus_books_nothing_twice_however_long_its_memory(tmp_path):
    fleet = Fleet([job("week", 1, 9 * DAY)], scrape_seconds=HOUR)
    with history(tmp_path, fleet, interval=HOUR, memory=15 * DAY) as past:
        past.run(START + 3 * HOUR)
        assert past.total("team:wattledger_energy_kwh:total", past.now) == approx(fleet.kwh(end=past.now - 1))
        assert not past.query("team:wattledger_gap_kwh:increase1h", past.now)
        past.outage(until=START + 7 * DAY)
        past.empty()
        past.run(START + 7 * DAY + 3 * HOUR)
        assert past.total("job:wattledger_energy_kwh:total", past.now) == approx(fleet.kwh(end=past.now - 1))
        for query in (
            "team:wattledger_energy_kwh:total",
            booked("job", "kwh", DAY),
            booked("group", "kwh", DAY),
        ):
            assert past.total(query, past.now) == approx(0.6)


def test_ranges_bridge_a_weekend_with_prometheus_off_when_the_memory_does(tmp_path):
    friday, monday = START + 1800, START + 3 * DAY
    fleet = Fleet([job("done", 60, 600), job("paused", 0, 4 * DAY)], scrape_seconds=300)
    with history(tmp_path, fleet, interval=300, memory=15 * DAY) as past:
        past.run(friday)
        past.outage(until=monday)
        past.run(monday + 2 * HOUR)
        for book in "job", "group":
            assert past.by("team", booked(book, "kwh", DAY), past.now) == approx(
                {"paused": fleet.kwh(friday - 1, past.now - 1)}
            )
            assert past.total(booked(book, "kwh", 7 * DAY), friday + DAY) == approx(fleet.kwh(end=friday - 1))


def test_a_node_away_for_longer_than_the_memory_is_not_counted_twice(tmp_path):
    fleet = Fleet(
        [job("wide", 1, 7 * HOUR, nodes=("stays", "leaves"))],
        scrape_seconds=600,
        reachable=lambda node, at: node == "stays" or not START + HOUR < at < START + 4 * HOUR,
    )
    with history(tmp_path, fleet, interval=600, memory=2 * HOUR) as past:
        past.run(START + 7 * HOUR + 600)
        assert past.total("job:wattledger_energy_kwh:total", past.now) == approx(fleet.kwh())
        gap_kwh = past.total("team:wattledger_gap_kwh:increase1h", START + 4 * HOUR + 600)
        assert gap_kwh == approx(0.3 * (3 + 1 / 6))
        assert past.total("team:wattledger_energy_kwh:total", past.now) == approx(fleet.kwh() - gap_kwh)
        assert not past.query("team:wattledger_gap_kwh:increase1h", past.now)


def test_shards_that_split_a_job_add_up_in_one_store(tmp_path):
    halves = {"a": job("wide", 0, 600, nodes=("n1", "n2")), "b": job("wide", 0, 600, nodes=("n3",))}
    with history(tmp_path / "store", Fleet([])) as store:
        for shard, half in halves.items():
            with history(tmp_path / shard, Fleet([half])) as past:
                past.run(START + 660)
                recorded = past.query_range('{__name__=~".+:wattledger_.+"}', START, past.now, 60)
                store.write((labels | {"shard": shard}, samples) for labels, samples in recorded)
        for book in "job", "group":
            kwh = store.total(booked(book, "kwh", 360), past.now)
            assert kwh == approx(Fleet(list(halves.values())).kwh(START + 299))


def test_falling_back_on_a_model_does_not_make_the_past_modelled(tmp_path):
    fleet = Fleet([job("a", 0, HOUR)])
    with history(tmp_path, fleet) as past:
        for minutes, modelled in (10, ()), (20, {"a"}), (30, ()), (40, {"a"}):
            fleet.modelled_nodes = modelled
            past.run(START + 60 * minutes)
        modelled_minutes = past.total(booked("group", "modelled_kwh", DAY), past.now) / (0.1 / 60)
        assert 10 <= modelled_minutes <= 20
        assert past.total(booked("group", "kwh", DAY), past.now) == approx(fleet.kwh(end=past.now - 1))


@pytest.mark.parametrize("book", ["job", "group"])
def test_ranges_of_days_survive_returning_ids_an_outage_and_retention(days, book):
    def kwh(start, end, team):
        got = days.total(booked(book, "kwh", end - start, f'team="{team}"'), end)
        return got, days.fleet.kwh(start - 1, end - 1, team=team)

    for start in START + DAY + 2 * HOUR, START + 2 * DAY:
        for team in "nightly", "always":
            got, true = kwh(start, days.now, team)
            # The books reopened after the outage, so its hours and the first one after it are a gap.
            assert got == approx(true - (0.3 * 9 if team == "always" else 0))
    got, _ = kwh(START + 12 * HOUR, START + 2 * DAY, "always")
    assert got == approx(days.fleet.kwh(START + DAY + 2 * HOUR, START + 2 * DAY, team="always"))


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Four days, of which the first has left the disk, with an outage longer than the memory."""
    nightly = [job("nightly", day * DAY + HOUR, day * DAY + 4 * HOUR) for day in range(4)]
    fleet = Fleet([*nightly, job("always", 0, 9 * DAY)], scrape_seconds=HOUR)
    with history(tmp_path_factory.mktemp("days"), fleet, interval=HOUR) as past:
        past.run(START + 2 * DAY + 8 * HOUR)
        past.outage(until=START + 2 * DAY + 16 * HOUR)
        past.run(START + 4 * DAY)
        past.forget(before=START + DAY + 2 * HOUR)
        yield past
