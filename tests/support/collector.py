"""The collector as a real process, and its loops on a clock that the test moves."""

import contextlib
import sys

import msgspec
import requests
import yaml

from tests.support.machine import ManualClock
from tests.support.programs import free_port, running, wait_for
from tests.support.scrape import Scrape
from wattledger.collector.loop import Context
from wattledger.config import Config
from wattledger.exposition import TEXT_FORMAT
from wattledger.grid.providers import open_feeds
from wattledger.grid.quota import Quotas
from wattledger.ledger.database import Database
from wattledger.metrics import health_family

NOON = 1_773_144_000
"""10 March 2026, 12:00 UTC."""


class CalendarClock(ManualClock):
    def __init__(self, unix=NOON):
        self.seconds = unix

    def unix(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds
        return True


def _with_no_prometheus(settings):
    """Unless the test names one: the default address may be a developer's own."""
    return {"prometheus": {"url": f"http://127.0.0.1:{free_port()}"}} | settings


def context(settings, clock, state_dir=None):
    config = msgspec.convert(_with_no_prometheus(settings), Config)
    ledger = Database(config.ledger.url, state_dir) if state_dir else None
    return Context(config, state_dir, 60, clock, open_feeds(config, Quotas(clock.unix)), ledger)


def scraped(step):
    families = [*step.families, health_family(step.health)]
    return Scrape(b"".join(family.text(TEXT_FORMAT) for family in families).decode())


@contextlib.contextmanager
def collector(directory, settings, port=None, interval=0.2):
    """Gives the process and its URL, with collector.yml and collector.log in `directory`."""
    config, log, address = (
        directory / "collector.yml",
        directory / "collector.log",
        f"127.0.0.1:{port or free_port()}",
    )
    config.write_text(yaml.safe_dump(_with_no_prometheus(settings)))
    flags = "--config.file", config, "--state-dir", directory / "state", "--web.listen-address", address
    with running(
        sys.executable, "-m", "wattledger", "collector", *flags, "--interval", interval, log=log
    ) as process:

        def ready():
            assert process.poll() is None, log.read_text()
            return requests.get(f"http://{address}/-/ready", timeout=30).ok

        wait_for(ready)
        yield process, f"http://{address}"
