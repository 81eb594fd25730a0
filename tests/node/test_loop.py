import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.support.machine import Machine, write
from wattledger.config import Config
from wattledger.config.grid import GridConfig
from wattledger.jobs import JobTracker
from wattledger.meters import open_meters
from wattledger.node.loop import Node


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path, sockets=1)
    machine.package = machine.add_zone("intel-rapl:0", "package-0")
    return machine


def opened(machine, **settings):
    config, host = Config(**settings), machine.host
    meter, tracker = partial(open_meters, host, config.meters), partial(JobTracker, host, config.jobs, "n1")
    return closing(Node(config, host, "n1", machine.sysfs.parent / "state", meter, tracker))


def run(node, machine, ticks):
    for _ in range(ticks):
        machine.advance(5, load=0.5)
        machine.package.add_joules(500)
        view = node.tick()
    return view


@pytest.mark.parametrize("restart", [False, True])
def test_time_that_a_model_stood_in_for_is_not_booked_again_by_the_meter(machine, restart):
    with opened(machine) as node:
        run(node, machine, 3)
        machine.package.fail()
        run(node, machine, 4)
        machine.package.mend()
        if not restart:
            view = run(node, machine, 3)
    if restart:
        with opened(machine) as node:
            view = run(node, machine, 3)
    joules = {line.counter.method: line.energy_uj / 1e6 for line in view.statement.devices}
    assert joules == {"counter": 4 * 500, "modelled": pytest.approx(3 * 5 * 0.75 * 150)}
    assert view.statement.gap_seconds == {"switch": 10}


def test_an_earlier_zones_tariff_is_published_while_a_counter_carries_it(machine):
    with opened(machine, grid=GridConfig(zone="DE"), pue=1.5) as node:
        run(node, machine, 2)
    with opened(machine, grid=GridConfig(zone="FR")) as node:
        assert {(t.grid_zone, t.pue) for t in run(node, machine, 1).tariffs} == {("DE", 1.5), ("FR", 1)}
        assert [tariff.grid_zone for tariff in node.tick(scraped_seconds=700).tariffs] == ["FR"]


def joules_by_method(view):
    return {line.counter.method: line.energy_uj / 1e6 for line in view.statement.devices if line.energy_uj}


def test_one_failed_read_loses_nothing(machine):
    with opened(machine) as node:
        run(node, machine, 2)
        machine.package.fail()
        run(node, machine, 1)
        machine.package.mend()
        view = run(node, machine, 2)
    assert (joules_by_method(view), view.statement.gap_seconds) == ({"counter": 4 * 500}, {})


def test_downtime_is_booked_even_if_a_model_once_stood_in(machine):
    with opened(machine) as node:
        machine.package.fail()
        run(node, machine, 2)
        machine.package.mend()
        run(node, machine, 1)
    machine.advance(20)
    machine.package.add_joules(2000)
    with opened(machine) as node:
        assert joules_by_method(run(node, machine, 1))["counter"] == 2500


@pytest.mark.parametrize("stat", [None, "", "cpu  1 0 1 1\n", "cpu 1\ncpu0 x\n"])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_procfs_that_lists_no_cpu_is_reported_and_the_meters_still_count(machine, stat, from_the_start):
    def spoil():
        shutil.rmtree(machine.procfs)
        if stat is not None:
            write(machine.procfs, stat=stat)

    if from_the_start:
        spoil()
    with opened(machine) as node:
        node.tick()
        if not from_the_start:
            spoil()
        for _ in range(8):
            machine.clock.seconds += 5
            machine.package.add_joules(500)
            view = node.tick()
    assert joules_by_method(view) == {"counter": 4000}
    assert sum(sum(job.energy_uj) for job in view.statement.jobs) == 4000e6
    assert view.devices[0].baseline.method == "default", "an unknown load is not a quiet one"
    assert "procfs" in {health.source for health in view.health if health.state == "down"}


def test_a_negative_calibration_is_refused(machine):
    write(machine.sysfs.parent / "state", **{"calibration.json": '{"package-0": -40}'})
    with opened(machine) as node:
        view = run(node, machine, 2)
    assert view.devices[0].baseline.method == "default"
    assert "calibration" in {health.source for health in view.health if health.state == "down"}


def test_state_in_format_1_opens_whole_and_its_downtime_is_booked(machine):
    state = write(machine.sysfs.parent / "state")
    with closing(sqlite3.connect(state / "node.db")) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text())
        epochs = {name[8:] for (name,) in db.execute("SELECT name FROM entries WHERE name LIKE 'heading/%'")}
    machine.advance(15, load=0.5)
    machine.package.add_joules(1500)
    with opened(machine, grid=GridConfig(zone="DE"), pue=1.5) as node:
        statement = run(node, machine, 1).statement
    assert [line.energy_uj for line in statement.devices] == [1500 * 10**6]
    assert {line.epoch for line in statement.jobs} == epochs
    assert sum(sum(line.energy_uj) for line in statement.jobs) == 1500 * 10**6
