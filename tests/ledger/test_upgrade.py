"""State that 0.1.0 wrote, and its nodes and rules, beside a new collector."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

from tests.support.budgeting import figure
from tests.support.cloud_monitoring import Worker, cloud_monitoring
from tests.support.collector import NOON, context, scraped
from tests.support.dataflow import footprint
from tests.support.history import DAY, HOUR, START, Fleet, Job
from wattledger.accounting.energy_store import EnergyStore
from wattledger.collector.dataflow.loop import DataflowLoop
from wattledger.collector.loop import Step
from wattledger.dataflow.monitoring import Monitoring
from wattledger.host import Clock
from wattledger.ledger import rows, schema
from wattledger.ledger.schema import BudgetOpening
from wattledger.metrics import SnapshotFamilies, factor_families
from wattledger.records import EmissionFactor

UPGRADE = START + 12 * HOUR
BUDGETS = [
    {"team": "*", "period": "month", "limit": "1 MWh"},
    {"job_name": "tune", "period": "month", "limit": "1 t"},
]


def restore(state, name):
    state.mkdir(exist_ok=True)
    with closing(sqlite3.connect(state / f"{name}.db")) as db:
        db.executescript((Path(__file__).parent / f"stored/{name}-format-1.sql").read_text())


def old_fleet():
    """The one whose first twelve hours are in the stored budgets.db."""
    tunes = (
        Job(n, at, at + HOUR, team="vision", job_name="tune")
        for n, at in (("2", START + HOUR), ("3", START + 9 * HOUR))
    )
    return Fleet(
        [Job("1", START + 60, START + 9 * DAY), *tunes], START - 600, 300, old_nodes=frozenset({"n1"})
    )


@pytest.mark.parametrize(
    "kept_from", [START - DAY, START + 4 * HOUR + 1000, START + 9 * HOUR + 1000, UPGRADE]
)
def test_budgets_keep_what_they_had_used_and_count_nothing_twice_whatever_prometheus_still_holds(
    bench, kept_from
):
    restore(bench.directory / "state", "budgets")
    fleet = old_fleet()
    server, keeper = bench.site(fleet, budgets=BUDGETS)
    server.run(UPGRADE)
    server.forget(before=kept_from)
    for until in UPGRADE, UPGRADE + HOUR:
        server.run(until)
        keeper.restart()
        scrape = keeper.poll(until)
        # Each scrape is a second before the rules ran.
        assert figure(scrape, "used_kwh", team="physics") == approx(
            fleet.kwh(end=until, team="physics"), rel=1e-4
        )
        assert figure(scrape, "used_kwh", team="vision") == approx(0.6, rel=2e-4)
        assert figure(scrape, "used_grams", job_name="tune") == approx(0.6 * 480, rel=2e-4)
        assert (
            scrape.total("wattledger_budget_partial")
            == scrape.total("wattledger_budget_unmatched_seconds")
            == 0
        )


def test_a_budget_whose_old_books_opened_just_before_the_first_scrape_takes_all_from_the_ledger(bench):
    """`wattledger up` starts the rules and the node together."""
    fleet = Fleet(
        [Job("1", START + 150, START + 240), Job("2", START + 260, START + 290, 1, 1)],
        START + 150,
        scrape_seconds=10,
    )
    server, keeper = bench.site(fleet, budgets=[{"period": "day", "limit": "1 kWh"}])
    with keeper.context.ledger.write() as connection:
        uses = json.dumps([[[], {"kwh": fleet.kwh(job_id="1")}]])
        rows.store(
            connection, schema.budget_openings, [BudgetOpening("[[],null]", START + 145, START + 250, uses)]
        )
    server.run(START + 600)
    assert figure(keeper.poll(server.now), "used_kwh") == approx(fleet.kwh())


def test_the_published_counters_begin_where_the_old_rules_stopped(bench):
    fleet = old_fleet()
    server, keeper = bench.site(fleet)

    def old_rules_run(until):
        marker = {"__name__": "wattledger:ledger", "book": "opened"}
        server.write([(marker, [(at, START) for at in range(server.now + 60, until + 1, 60)])])
        server.run(until)
        return keeper.poll(until + 30)

    old_rules_run(UPGRADE - HOUR)
    assert not old_rules_run(UPGRADE).select("wattledger_group_booked_total")
    server.run(UPGRADE + HOUR)
    scrape = keeper.poll(server.now)
    assert scrape.total("wattledger_group_booked_total", account="kwh") == approx(0.3)
    job = {s.labels["account"]: s.value for s in scrape.select("wattledger_job_booked_total", job_id="1")}
    assert (job["kwh"], job["opening_kwh"]) == approx((0.3, fleet.kwh(end=UPGRADE - 1, job_id="1")))
    assert scrape.text == scrape.as_the_library_writes_it()
    assert keeper.usage(START)["total"]["kwh"] == approx(fleet.kwh(end=server.now - 1))


def test_a_damaged_budgets_db_is_named_and_left_alone(bench, caplog):
    server, keeper = bench.site(old_fleet(), budgets=BUDGETS)
    (keeper.directory / "budgets.db").write_bytes(b"rubbish" * 1000)
    server.run(START + HOUR)
    assert figure(keeper.poll(server.now), "used_kwh", team="physics") == approx(0.295, rel=1e-3)
    assert "budgets.db is damaged" in caplog.text
    assert (keeper.directory / "budgets.db").read_bytes() == b"rubbish" * 1000


RUNNING, ENDED = [Worker(NOON - 3 * HOUR, NOON + HOUR)], [Worker(NOON - 5 * HOUR, NOON - 4 * HOUR)]
"""The jobs of the stored dataflow.db, which was written at noon."""


def poll_dataflow(keeper, google, times):
    settings = {"dataflow": {"projects": ["alpha"]}, "ledger": {"url": keeper.context.config.ledger.url}}
    own = context(settings, keeper.clock, keeper.directory)
    with (
        closing(own.ledger),
        closing(DataflowLoop(own, Monitoring(google.endpoint, keeper.clock.sleep))) as loop,
    ):
        for at in times:
            keeper.clock.seconds = at
            while not (step := loop.step()).pause_seconds:
                pass
            keeper.step(at)
    return scraped(step)


def old_counters(server, state):
    """What the old collector had published of that state, as Prometheus stored it."""
    with closing(EnergyStore(state / "dataflow.db", {}, 100, Clock())) as books:
        factors = [("dataflow/europe-west1", EmissionFactor("BE", 180, "yearly", 1.09))]
        families = [*SnapshotFamilies("", "")(books.snapshot), *factor_families(factors, "", None)]
    samples = scraped(Step(0, families)).samples
    server.write(
        (s.labels | {"__name__": s.name}, [(NOON + 5, NOON if "start_time" in s.name else s.value)])
        for s in samples
        if s.name not in ("wattledger_tick_time_seconds", "wattledger_job_end_time_seconds")
    )


@pytest.mark.parametrize("kept", ["its state", "its state and its counters", "only its counters"])
def test_dataflow_goes_on_from_the_old_collector_and_counts_each_minute_once(bench, kept):
    server, keeper = bench.site(Fleet([]), dataflow={"projects": ["alpha"]})
    restore(keeper.directory, "dataflow")
    if "counters" in kept:
        old_counters(server, keeper.directory)
    if "state" not in kept:
        (keeper.directory / "dataflow.db").unlink()
    with cloud_monitoring(now=keeper.clock.unix) as google:
        google.add_job("running", RUNNING)
        google.add_job("ended", ENDED)
        metrics = poll_dataflow(keeper, google, [NOON + 600, NOON + 900, NOON + HOUR + 900])
    found = keeper.usage(NOON - DAY, by="job")["rows"]
    assert {row["job_id"]: (row["kwh"], row["grams"]) for row in found} == {
        "running": approx(footprint(RUNNING)),
        "ended": approx(footprint(ENDED)),
    }
    workers = metrics.total("wattledger_device_energy_joules_total") / 3.6e6
    assert workers == approx(footprint(RUNNING + ENDED)[0])
    assert keeper.ask("job", id="running")["kwh"] == approx(footprint(RUNNING)[0])
