import pytest

from tests.support.machine import Machine
from tests.support.metering import Metering


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def meters():
    opened = []

    def open_(machine, **config):
        opened.append(Metering(machine, **config))
        return opened[-1]

    yield open_
    for metering in opened:
        metering.meter.close()
