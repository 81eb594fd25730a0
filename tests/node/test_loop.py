from contextlib import closing
from functools import partial

import pytest

from tests.support.machine import Machine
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
