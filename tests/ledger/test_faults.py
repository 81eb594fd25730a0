"""What happens to a site in ordinary operation changes no figure. Each test runs a real Prometheus."""

import dataclasses
import itertools

import pytest
from pytest import approx

from tests.support.budgeting import figure
from tests.support.grid_providers import intensity as grid_intensity
from tests.support.grid_providers import providers
from tests.support.history import DAY, HOUR, KEEP_IN_MEMORY, START, Fleet, History, Job
from tests.support.programs import free_port
from tests.support.prometheus import prometheus
from tests.support.timeline import timeline

MINUTE = 60
BUDGETS = [{"period": "month", "limit": "1 MWh"}]
UNATTRIBUTED = "n1/_unattributed"


def jobs(hours):
    """A long job on two nodes, and a short one every 20 minutes."""
    starts = range(START + 7 * MINUTE, START + hours * HOUR - 20 * MINUTE, 20 * MINUTE)
    short = (Job(str(100 + n), at, at + 200, team="vision", user="bob") for n, at in enumerate(starts))
    return [Job("1", START + 10, START + hours * HOUR - 90, nodes=("n1", "n2")), *short]


def rising(at):
    return 100 + 40 * ((at - START) // 1800)


def follow(until, keeper, *servers, every=20 * MINUTE):
    """The servers scrape, and the collector books now and then."""
    lead = servers[0]
    while lead.now < until:
        end = min(until, lead.now + every)
        scrapes = list(lead.fleet.scrapes(lead.now, end))
        for server in servers:
            server.record(scrapes)
            server.now = end
        if keeper:
            keeper.step(end)


def by_job(keeper, field="kwh", start=START, end=None):
    return {row["job_id"]: row[field] for row in keeper.usage(start, end, by="job")["rows"]}


def assert_exact(keeper, fleet):
    ids = {job.job_id for job in fleet.jobs}
    assert by_job(keeper) == approx({job_id: fleet.kwh(job_id=job_id) for job_id in ids})
    assert by_job(keeper, "grams") == approx({job_id: fleet.grams(job_id=job_id) for job_id in ids})
    report = keeper.usage(START)
    assert (report["total"]["kwh"], report["total"]["grams"]) == approx((fleet.kwh(), fleet.grams()))
    assert (report["partial"], report["notes"]) == (False, [])


def test_no_rule_need_run_and_a_collector_that_was_away_catches_up(bench):
    fleet = Fleet(jobs(4), intensity=rising)
    server, keeper = bench.site(fleet)
    follow(START + HOUR, keeper, server)
    follow(START + 4 * HOUR, None, server)
    keeper.restart()
    keeper.step(server.now)
    assert_exact(keeper, fleet)
    hour = START + HOUR, START + 2 * HOUR
    assert keeper.usage(*hour)["total"]["grams"] == approx(fleet.grams(*hour))


@pytest.fixture
def replicas(bench):
    """The first was down for three of five hours."""
    fleet = Fleet(jobs(5))
    a, b = bench.prometheus(fleet, "a"), bench.prometheus(fleet, "b")
    follow(START + HOUR, None, a, b)
    follow(START + 4 * HOUR, None, b)
    follow(START + 5 * HOUR, None, b, a)
    return fleet, a, b


def test_a_replica_that_was_down_is_made_up_for_by_the_other(bench, replicas):
    fleet, a, b = replicas
    keeper = bench.keeper(a, b)
    keeper.step(a.now)
    assert_exact(keeper, fleet)


def test_from_one_replica_missed_jobs_are_unattributed_and_partial_until_the_other_is_read(bench, replicas):
    fleet, a, b = replicas
    keeper = bench.keeper(a, budgets=BUDGETS)
    assert figure(keeper.poll(a.now), "partial") == 1
    found, report = by_job(keeper), keeper.usage(START)
    missed = sum(fleet.kwh(job_id=job.job_id) for job in fleet.jobs if job.job_id not in found)
    assert found[UNATTRIBUTED] == approx(missed) and missed > 0.1
    assert (report["total"]["kwh"], report["partial"]) == (approx(fleet.kwh()), True)
    assert "jobs on n1 were never scraped" in report["notes"][0]
    assert not keeper.usage(START + 4 * HOUR + 5 * MINUTE)["partial"]

    keeper.restart(prometheus={"url": [a.url, b.url]})
    scrape = keeper.poll(a.now + 7 * HOUR)
    assert by_job(keeper, end=a.now) == approx(
        {job.job_id: fleet.kwh(job_id=job.job_id) for job in fleet.jobs}
    )
    assert not keeper.usage(START, a.now)["partial"]
    assert scrape.total("wattledger_group_booked_total", account="kwh") == approx(fleet.kwh())


def test_failing_over_to_the_other_replica_and_back_books_nothing_twice(bench):
    fleet = Fleet(jobs(3))
    a, b = bench.prometheus(fleet, "a"), bench.prometheus(fleet, "b")
    keeper = bench.keeper(a, budgets=BUDGETS)
    for hour, server in enumerate((a, b, a), 1):
        keeper.restart(prometheus={"url": server.url})
        follow(START + hour * HOUR, keeper, a, b)
    assert_exact(keeper, fleet)
    assert figure(keeper.poll(a.now), "used_kwh") == approx(fleet.kwh())


def test_a_replica_out_of_reach_holds_nothing_up_and_is_reported(bench):
    fleet, gone = Fleet(jobs(1)), f"http://127.0.0.1:{free_port()}"
    server, keeper = bench.site(fleet)
    keeper.restart(prometheus={"url": [gone, server.url]})
    follow(START + HOUR, keeper, server)
    assert_exact(keeper, fleet)
    up = {s.labels["source"]: s.value for s in keeper.poll(server.now).select("wattledger_source_up")}
    assert up == {"ledger": 1, f"prometheus/{gone}": 0, f"prometheus/{server.url}": 1}


def test_a_shard_out_of_reach_makes_its_own_jobs_partial(bench):
    fleets = {name: Fleet([Job(name, START + 10, START + DAY, team=name, nodes=(name,))]) for name in "ab"}
    a, b = (bench.prometheus(fleet, name) for name, fleet in fleets.items())
    keeper = bench.keeper(a, b)
    b.run(START + HOUR)
    follow(START + HOUR, keeper, a, every=HOUR)
    b.process.kill()
    follow(START + 2 * HOUR, keeper, a)
    assert {row["team"]: row["partial"] for row in keeper.usage(START)["rows"]} == {"a": False, "b": True}


def test_a_prometheus_that_comes_back_without_its_last_two_hours_books_nothing_twice(bench):
    fleet = Fleet(jobs(5))
    server, keeper = bench.site(fleet, budgets=BUDGETS)
    follow(START + 3 * HOUR, keeper, server)
    server.roll_back(to=START + HOUR)
    keeper.step(server.now)
    follow(START + 5 * HOUR, keeper, server)
    assert_exact(keeper, fleet)
    assert figure(keeper.poll(server.now), "used_kwh") == approx(fleet.kwh())


@pytest.mark.parametrize("hours", [3, 5.5, 7, 48])
@pytest.mark.parametrize("collector_too", [False, True])
def test_an_outage_of_prometheus_is_dated_and_priced_by_its_own_hours(bench, hours, collector_too):
    def intensity(at):
        return 100 + 40 * ((at - START) // 1800 % 17)

    back, end = START + HOUR + int(hours * HOUR), START + (int(hours) + 3) * HOUR
    fleet = Fleet(jobs(int(hours) + 3), intensity=intensity)
    grid = timeline(bench.directory / "grid.csv", intensity, START, end)
    server, keeper = bench.site(fleet, grid=grid, budgets=BUDGETS)
    follow(START + HOUR, keeper, server)
    server.outage(until=back)
    if collector_too:
        keeper.restart()
    else:
        assert figure(keeper.poll(back), "partial") == 1
        assert keeper.usage(START)["partial"]
    follow(end, keeper, server)
    assert_exact(keeper, fleet)
    inside = START + 2 * HOUR, START + 3 * HOUR
    assert keeper.usage(*inside)["total"]["grams"] == approx(fleet.grams(*inside))
    scrape = keeper.poll(end)
    assert scrape.total("wattledger_group_booked_total", account="grams") == approx(fleet.grams())
    assert (figure(scrape, "used_kwh"), figure(scrape, "partial")) == (approx(fleet.kwh()), 0)


def test_a_node_that_is_unreachable_while_intensity_rises_is_partial_meanwhile_and_then_right(bench):
    def reachable(node, at):
        return node != "n1" or not START + HOUR < at < START + 4 * HOUR

    other = Job("2", START + 10, START + 4 * HOUR, team="bio", nodes=("n2",))
    fleet = Fleet([*jobs(5), other], intensity=rising, reachable=reachable)
    server, keeper = bench.site(fleet)
    follow(START + 3 * HOUR, keeper, server)
    report = keeper.usage(START)
    assert {row["team"]: row["partial"] for row in report["rows"]} == {
        "physics": True,
        "bio": False,
        "vision": False,
    }
    assert report["partial"] and "the scrapes of n1 stopped" in report["notes"][0]
    follow(START + 5 * HOUR, keeper, server)
    assert_exact(keeper, fleet)


def test_a_node_that_goes_during_an_outage_makes_its_jobs_partial_unless_it_returns(bench):
    def reachable(node, at):
        return at < START + HOUR or at > START + {"stays": 2, "slow": 3, "gone": 99}[node] * HOUR

    nodes = ("stays", "slow", "gone")
    listed = [Job(node, START + 10, START + 90 * MINUTE, team=node, nodes=(node,)) for node in nodes]
    server, keeper = bench.site(
        Fleet(
            listed,
            reachable=reachable,
            target_labels=lambda node, at: {"instance": f"{node}-{reachable(node, at)}"},
        )
    )
    follow(START + HOUR, keeper, server)
    server.outage(until=START + 2 * HOUR)
    for hours, partial in (2.5, {"slow", "gone"}), (3.5, {"gone"}):
        follow(START + int(hours * HOUR), keeper, server)
        report = keeper.usage(START, START + 2 * HOUR)
        assert {row["team"] for row in report["rows"] if row["partial"]} == partial
    assert report["notes"][0].startswith("Partial: the scrapes of gone stopped")


OWN_LABELS = (
    "component share epoch node cluster scheduler job_id job_name team user grid_zone method device origin"
)


@pytest.mark.parametrize(
    "added", [["component"], ["pod", "zone"], OWN_LABELS.split()], ids=["one", "new", "all"]
)
def test_labels_that_a_scrape_adds_change_nothing(bench, added):
    def labels(node, at):
        return dict.fromkeys(added, "added") | {"instance": f"{node}-{at // 1800}"}

    listed = [dataclasses.replace(job, cluster="lab") for job in jobs(1)]
    fleet = Fleet(listed, target_labels=labels, modelled_nodes=frozenset({"n1", "n2"}))
    server, keeper = bench.site(fleet)
    follow(START + HOUR, keeper, server)
    assert_exact(keeper, fleet)
    [row] = keeper.usage(START, by="user,cluster,scheduler", team="vision")["rows"]
    assert (row["user"], row["cluster"], row["scheduler"]) == ("bob", "lab", "slurm")
    assert (row["idle_share"], row["modelled_share"]) == approx((0.25, 1 / 3))


class Together:
    """Several fleets in one Prometheus."""

    start = START

    def __init__(self, *fleets):
        self._fleets = fleets

    def scrapes(self, after, until):
        for number, fleet in enumerate(self._fleets):
            yield from (
                ((number, source), at + number / 4, rows) for source, at, rows in fleet.scrapes(after, until)
            )


def second_exporter(listed, **options):
    return Fleet(
        listed, epoch_prefix="second", target_labels=lambda node, at: {"instance": f"{node}:9999"}, **options
    )


@pytest.mark.parametrize("first_fails", [False, True])
def test_two_exporters_on_one_node_count_once_and_are_reported(bench, first_fails):
    fleet = Fleet(
        jobs(3), reachable=lambda node, at: not (first_fails and START + HOUR < at < START + 2 * HOUR)
    )
    server, keeper = bench.site(Together(fleet, second_exporter(fleet.jobs)))
    follow(START + 3 * HOUR, keeper, server, every=5 * MINUTE)
    assert_exact(keeper, fleet)
    duplicates = keeper.poll(server.now).select("wattledger_ledger_duplicate_exporter_info")
    port = 9877 if first_fails else 9999
    assert {sample.labels["target_instance"] for sample in duplicates} == {f"n1:{port}", f"n2:{port}"}


class WithUuid(Fleet):
    def _metrics(self, place, at):
        for name, labels, value in super()._metrics(place, at):
            is_gpu = labels.get("device") == "gpu-0"
            yield (
                name,
                labels | ({"device": "GPU-8f2a1c3e-0000-4000-8000-00000000000a"} if is_gpu else {}),
                value,
            )


def test_two_exporters_under_two_names_are_known_by_their_gpu(bench):
    short, long = ([Job("1", START + 10, START + 1500, nodes=(name,))] for name in ("n1", "n1.example.org"))
    fleet = WithUuid(short)
    server, keeper = bench.site(Together(fleet, WithUuid(long, epoch_prefix="second")))
    follow(START + 1800, keeper, server)
    assert_exact(keeper, fleet)


def test_one_exporter_scraped_at_two_addresses_is_no_duplicate(bench):
    fleet = Fleet(jobs(1))
    again = Fleet(fleet.jobs, target_labels=lambda node, at: {"job": "another"})
    server, keeper = bench.site(Together(fleet, again))
    follow(START + HOUR, keeper, server)
    assert_exact(keeper, fleet)
    assert not keeper.poll(server.now).select("wattledger_ledger_duplicate_exporter_info")


def test_a_node_that_is_replaced_under_its_name_is_booked_from_its_start(bench):
    before = Fleet([Job("1", START + 10, START + 600)], reachable=lambda node, at: at < START + 700)
    after = second_exporter(
        [Job("2", START + 720, START + 1500)], reachable=lambda node, at: at > START + 720
    )
    server, keeper = bench.site(Together(before, after))
    follow(START + 1800, keeper, server, every=MINUTE)
    assert_exact(keeper, Fleet(before.jobs + after.jobs))


def test_an_id_that_is_used_again_is_another_job(bench):
    earlier, later = Job("42", START + 60, START + 600), Job("42", START + 660, START + 2400, user="bob")
    server, keeper = bench.site(Fleet([earlier, later]))
    follow(START + HOUR, keeper, server)
    assert {row["user"]: row["kwh"] for row in keeper.ask("jobs")["rows"]} == approx(
        {"ada": 0.045, "bob": 0.145}
    )
    job = keeper.ask("job", id="42")
    assert (job["user"], job["kwh"], job["seconds"]) == ("bob", approx(0.145), 1740)
    assert job["notes"] == [
        "The id was also given to train of ada, from 2026-01-01 00:01. --period or --user selects that job."
    ]
    assert keeper.ask("job", id="42", user="ada")["kwh"] == approx(0.045)


@pytest.mark.parametrize("fault", ["late", "revised"])
def test_an_intensity_that_is_late_or_revised_prices_its_slots_again(bench, fault):
    fleet, path, end = Fleet(jobs(3), intensity=rising), bench.directory / "grid.csv", START + 3 * HOUR
    truth, fleet = fleet, Fleet(fleet.jobs)
    first = (
        (rising, START, end - 90 * MINUTE) if fault == "late" else (lambda at: rising(at) - 50, START, end)
    )
    server, keeper = bench.site(
        fleet, grid=timeline(path, *first), budgets=[{"period": "day", "limit": "1 t"}]
    )
    follow(end, keeper, server)
    first_booked = keeper.usage(START)["total"]["grams"]
    assert first_booked < 0.9 * truth.grams()

    timeline(path, rising, START, end)
    scrape = keeper.poll(end + MINUTE)
    assert_exact(keeper, truth)
    assert keeper.ask("job", id="1")["grams"] == approx(truth.grams(job_id="1"))
    assert figure(scrape, "used_grams") == approx(truth.grams())
    assert scrape.total("wattledger_job_grams_per_kwh", job_id="1") == approx(
        truth.grams(job_id="1") / truth.kwh(job_id="1")
    )
    assert scrape.total("wattledger_group_booked_total", account="grams") == approx(first_booked)
    assert scrape.total("wattledger_period_restated_grams", period="today") == approx(
        truth.grams() - first_booked
    )


@pytest.mark.parametrize(
    "error",
    [
        lambda at: -8 * HOUR,
        lambda at: 8 * HOUR,
        lambda at: 2 * HOUR * (at > START + 1700),
        lambda at: -2 * HOUR * (at > START + 1700),
    ],
    ids=["behind", "ahead", "steps forward", "steps back"],
)
def test_a_nodes_clock_has_no_effect(bench, error):
    brief = Job("brief", START + 1697, START + 1703)
    fleet = Fleet([*jobs(2), brief], intensity=rising, clock_error=lambda node, at: error(at))
    server, keeper = bench.site(fleet)
    follow(START + 2 * HOUR, keeper, server)
    assert_exact(keeper, fleet)
    job = keeper.ask("job", id="brief")
    assert (job["start"], job["seconds"]) == ("2026-01-01T00:28:17+00:00", 6)


@pytest.mark.parametrize("error", [0, -8 * HOUR])
def test_nodes_of_the_first_release_are_booked_too(bench, error):
    fleet = Fleet(jobs(2), intensity=rising, old_nodes=frozenset({"n1"}), clock_error=lambda node, at: error)
    server, keeper = bench.site(fleet)
    follow(START + 2 * HOUR, keeper, server)
    assert_exact(keeper, fleet)
    assert keeper.ask("job", id="100")["final"]


def test_last_month_is_unchanged_when_prometheus_is_emptied(bench):
    listed = [Job("1", START - 2 * HOUR, START + HOUR), Job("2", START - HOUR, START - 600, team="vision")]
    fleet = Fleet(listed, start=START - 2 * HOUR, intensity=lambda at: 300 + at // 1800 % 5 * 30)
    server, keeper = bench.site(fleet)
    follow(START + 600, keeper, server)

    def last_month():
        answers = (keeper.ask("usage", period="last-month", by=by) for by in ("team", "job"))
        return [[row | {"final": None} for row in each["rows"]] for each in answers]  # Job 1 ends later.

    before = last_month()
    assert sum(row["grams"] for row in before[1]) == approx(fleet.grams(end=START))
    server.empty()
    keeper.restart()
    follow(START + 2 * HOUR, keeper, server)
    keeper.step(START + 20 * DAY)
    assert last_month() == before
    assert keeper.ask("job", id="1")["grams"] == approx(fleet.grams(job_id="1"))


def test_samples_that_arrive_hours_late_are_booked(bench):
    near, far = Fleet(jobs(3)), second_exporter([dataclasses.replace(job, cluster="far") for job in jobs(3)])
    server, keeper = bench.site(near)
    follow(START + 3 * HOUR, keeper, server)
    server.record(far.scrapes(START, server.now))
    keeper.step(server.now + MINUTE)
    assert keeper.usage(START, cluster="far")["total"]["kwh"] == approx(far.kwh())


def test_a_scrape_that_is_stored_in_two_parts_is_booked_whole(bench):
    fleet = Fleet([Job("1", START + 10, START + 100)])
    server, keeper = bench.site(fleet)
    scrapes = list(fleet.scrapes(START, START + 120))
    for part, at in (True, START + 120), (False, START + 180):
        server.write(
            (dict(labels), [(moment, value)])
            for _, moment, rows in scrapes
            for labels, value in rows.items()
            if (("component", "gpu") in labels) != part
        )
        keeper.step(at)
    assert_exact(keeper, fleet)


def test_job_counters_that_a_scrape_drops_are_unattributed(bench):
    class Dropping(Fleet):
        def _job_metrics(self, job, *rest):
            return super()._job_metrics(job, *rest) if job.job_id == "1" else ()

    fleet = Dropping([Job("1", START + 10, START + HOUR - 60), Job("2", START + 600, START + 1800)])
    server, keeper = bench.site(fleet)
    follow(START + HOUR, keeper, server)
    assert by_job(keeper) == approx({"1": fleet.kwh(job_id="1"), UNATTRIBUTED: fleet.kwh(job_id="2")})
    assert keeper.usage(START)["partial"]
    assert keeper.poll(server.now).total("wattledger_ledger_unattributed_kwh", node="n1") == approx(0.1)


def test_a_new_pue_applies_from_its_own_time_and_each_node_has_its_own(bench):
    class Changing(Fleet):
        def _metrics(self, place, at):
            self.pue = 2 if place[1] == "n2" and at > START + 1800 else 1.5
            return super()._metrics(place, at)

    server, keeper = bench.site(Changing([Job("1", START + 59, START + 3599, nodes=("n1", "n2"))]))
    follow(START + HOUR, keeper, server, every=HOUR)
    facility_kwh = 300 * (3540 * 1.5 + 1740 * 1.5 + 1800 * 2) / 3.6e6
    total = keeper.usage(START)["total"]
    assert (total["facility_kwh"], total["grams"]) == approx((facility_kwh, facility_kwh * 400))


def test_a_job_that_rests_is_not_charged_for_the_hours_of_rest(bench):
    class Resting(Fleet):
        def _job_metrics(self, job, epoch, seconds, joules):
            return super()._job_metrics(job, epoch, 600 if 600 < seconds <= 3 * HOUR else seconds, joules)

    job = Job("1", START, START + 3 * HOUR + 600, loads=(1,) * 20 + (0,) * 340 + (1,) * 20)
    server, keeper = bench.site(Resting([job]))
    follow(START + 4 * HOUR, keeper, server)
    hours = itertools.pairwise(range(START, server.now + 1, HOUR))
    assert [keeper.usage(*hour)["total"]["kwh"] for hour in hours] == approx([0.05, 0, 0, 0.05], abs=0.003)


def test_a_collectors_clock_that_jumps_ahead_and_back_loses_nothing(bench):
    fleet = Fleet(jobs(2))
    server, keeper = bench.site(fleet)
    follow(START + HOUR, keeper, server)
    keeper.step(START + 300 * DAY)
    keeper.step(START + 600)
    follow(START + 2 * HOUR, keeper, server)
    assert_exact(keeper, fleet)


@pytest.mark.parametrize("every", [MINUTE, 2 * HOUR], ids=["live", "catching up"])
def test_a_gpu_that_moves_to_another_machine_makes_no_duplicate(bench, every):
    fleet = WithUuid([Job("1", START + 10, START + 900), Job("2", START + 1200, START + 2400, nodes=("n2",))])
    server, keeper = bench.site(fleet)
    follow(START + HOUR, keeper, server, every=every)
    assert_exact(keeper, fleet)


@pytest.mark.parametrize("every", [MINUTE, 2 * HOUR], ids=["live", "catching up"])
def test_machines_that_take_turns_under_one_name_are_all_booked(bench, every):
    def middle(at):
        return START + 1200 < at < START + 2400

    outer = Fleet(
        [Job("1", START + 10, START + 600), Job("3", START + 2700, START + 3000)],
        reachable=lambda _, at: not middle(at),
    )
    inner = second_exporter([Job("2", START + 1260, START + 2000)], reachable=lambda _, at: middle(at))
    server, keeper = bench.site(Together(outer, inner))
    follow(START + HOUR, keeper, server, every=every)
    assert_exact(keeper, Fleet(outer.jobs + inner.jobs))


@pytest.mark.parametrize("every", [MINUTE, 2 * HOUR], ids=["live", "catching up"])
def test_a_change_of_cluster_loses_nothing_while_finished_jobs_keep_the_old_one(bench, every):
    class Renamed(WithUuid):
        def _metrics(self, place, at):
            for name, labels, value in super()._metrics(place, at):
                is_new = labels.get("job_id") == "2" or ("job_id" not in labels and at > START + 900)
                yield name, labels | ({"cluster": "hpc"} if is_new else {}), value

    fleet = Renamed([Job("1", START + 10, START + 900), Job("2", START + 900, START + 2400)])
    server, keeper = bench.site(fleet)
    follow(START + HOUR, keeper, server, every=every)
    assert_exact(keeper, fleet)


def test_counters_that_stood_still_on_a_full_disk_are_partial_and_then_dated_by_their_use(bench):
    class Frozen(Fleet):
        def _metrics(self, place, at):
            return super()._metrics(place, START + 1799 if START + 1800 < at < START + 3 * HOUR else at)

    fleet = Frozen([Job("1", START + 10, START + 3 * HOUR + 600)], intensity=rising)
    server, keeper = bench.site(fleet)
    follow(START + 2 * HOUR, keeper, server)
    assert "the counters of n1 stand still" in keeper.usage(START)["notes"][0]
    assert keeper.ask("job", id="1")["partial"] and not keeper.usage(START, START + 1500)["partial"]
    follow(START + 4 * HOUR, keeper, server)
    assert_exact(keeper, fleet)


def test_one_jobs_figures_are_partial_while_its_use_is_unread_and_if_its_end_was_missed(bench):
    fleet = Fleet([Job("1", START + 10, START + 2 * HOUR)])
    a, b = bench.prometheus(fleet, "a"), bench.prometheus(fleet, "b")
    keeper = bench.keeper(a)
    follow(START + HOUR, keeper, a, b)
    assert not keeper.ask("job", id="1")["partial"]
    follow(START + 3 * HOUR, keeper, b)
    assert keeper.ask("job", id="1")["notes"][0].startswith("Partial: the ledger lacks readings from")
    follow(START + 4 * HOUR, keeper, b, a)
    job = keeper.ask("job", id="1")
    assert (job["partial"], job["final"], job["kwh"]) == (True, False, approx(0.3, rel=0.01))
    keeper.restart(prometheus={"url": [a.url, b.url]})
    keeper.step(b.now)
    job = keeper.ask("job", id="1")
    assert (job["partial"], job["final"], job["kwh"]) == (False, True, approx(fleet.kwh()))


def test_a_job_stays_partial_when_its_unreachable_node_is_removed_and_later_times_do_not(bench):
    class Removed(Fleet):
        def scrapes(self, after, until):
            for place, at, rows in super().scrapes(after, until):
                yield place, at, {} if place[1] == "n1" and at > START + 2 * HOUR else rows

    listed = [Job("1", START + 10, START + DAY), Job("2", START + 10, START + DAY, team="bio", nodes=("n2",))]
    server, keeper = bench.site(Removed(listed, reachable=lambda node, at: node == "n2" or at < START + HOUR))
    follow(START + 4 * HOUR, keeper, server)
    assert keeper.usage(START)["partial"] and keeper.ask("job", id="1")["partial"]
    assert not keeper.usage(START + 3 * HOUR)["partial"]


def test_a_shard_that_is_down_at_the_first_start_is_read_whole_later(bench):
    old = Fleet([Job("old", START + 10, START + 600, nodes=("n2",))], scrape_seconds=600)
    a = bench.prometheus(Fleet([Job("1", START + 10, START + DAY)], scrape_seconds=600))
    a.run(START + 12 * HOUR)
    port = free_port()
    with prometheus(bench.directory / "b", None, *KEEP_IN_MEMORY, port=port) as b:
        History(b.url, old).run(START + HOUR)
    keeper = bench.keeper(a, b)
    keeper.step(a.now)
    with prometheus(bench.directory / "b", None, *KEEP_IN_MEMORY, port=port):
        keeper.step(a.now)
    assert keeper.ask("job", id="old")["kwh"] == approx(old.kwh())


def test_a_reading_that_prometheus_refuses_as_too_large_is_made_smaller(bench):
    fleet = Fleet(jobs(2))
    with prometheus(bench.directory / "a", None, *KEEP_IN_MEMORY, "--query.max-samples=700") as server:
        History(server.url, fleet).run(START + 2 * HOUR)
        keeper = bench.keeper(server)
        ups = [keeper.poll(START + 2 * HOUR).total("wattledger_source_up") for _ in range(12)]
    assert (ups[0], ups[-1]) == (1, 2)
    assert_exact(keeper, fleet)


def test_a_providers_outage_is_priced_again_from_its_first_hour(bench):
    fleet = Fleet([Job("1", START + 2 * HOUR, START + 3 * HOUR)], scrape_seconds=1800)
    server = bench.prometheus(fleet)
    server.run(START + 4 * HOUR)
    now = [START + 1800]
    with providers(lambda: now[0]) as provider:
        keeper = bench.keeper(server, grid={"zone": "DE", "provider": "energycharts", "url": provider.url})
        keeper.step(now[0])
        provider.replies += [(500, {}, {})] * 100
        keeper.step(START + 4 * HOUR)
        held = keeper.ask("job", id="1")["grams"]
        provider.replies.clear()
        now[0] = START + 3 * DAY
        keeper.step(now[0])
    truth = Fleet(fleet.jobs, intensity=lambda at: grid_intensity("DE", at))
    assert keeper.ask("job", id="1")["grams"] == approx(truth.grams()) != held


def test_a_job_older_than_prometheus_is_first_booked_at_the_providers_intensity(bench):
    fleet = Fleet([Job("1", START - 5 * HOUR, START + 300)])
    grid = timeline(bench.directory / "grid.csv", lambda at: 100, START - DAY, START + DAY)
    server, keeper = bench.site(fleet, grid=grid)
    server.run(START + 600)
    scrape = keeper.poll(server.now)
    assert scrape.total("wattledger_group_booked_total", account="grams") == approx(fleet.kwh() * 1.2 * 100)
