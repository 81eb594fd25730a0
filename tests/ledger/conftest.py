import contextlib

import pytest

from tests.support.history import scraped
from tests.support.keeper import Keeper
from tests.support.postgres import postgres


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    with postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def ledger(request):
    """The config's `ledger` section, for each database."""
    if request.param == "sqlite":
        return {}
    return {"url": request.getfixturevalue("postgres_server").new_database()}


class Bench:
    """Starts real Prometheus servers and a ledger, and ends them with the test."""

    def __init__(self, stack, directory, ledger):
        self._stack, self.directory, self.ledger = stack, directory, ledger

    def prometheus(self, fleet, name="a"):
        return self._stack.enter_context(scraped(self.directory / name, fleet))

    def keeper(self, *servers, state="state", **settings):
        prometheus = {"url": [server.url for server in servers]}
        keeper = Keeper(self.directory / state, prometheus=prometheus, ledger=self.ledger, **settings)
        return self._stack.enter_context(keeper)

    def site(self, fleet, **settings):
        server = self.prometheus(fleet)
        return server, self.keeper(server, **settings)


@pytest.fixture
def bench(tmp_path, ledger):
    with contextlib.ExitStack() as stack:
        yield Bench(stack, tmp_path, ledger)
