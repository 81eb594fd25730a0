"""What the collector asks of each of its loops."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from wattledger.config import Config
from wattledger.exposition import Family
from wattledger.grid.feed import Feed
from wattledger.host import Clock
from wattledger.ledger.database import Database
from wattledger.records import Health
from wattledger.serve.page import Html


class Context(Struct, frozen=True):
    config: Config
    state_dir: Path
    """No other collector uses it, but a node may, so file names must not clash with the node's."""
    interval: float
    clock: Clock
    feeds: Sequence[Feed]
    ledger: Database


class Step(Struct, frozen=True):
    """What a loop publishes until its next step, and how long to wait before that step."""

    pause_seconds: float
    families: Sequence[Family] = ()
    health: Sequence[Health] = ()
    sections: Sequence[Html] = ()


class Loop(Protocol):
    """Runs in a thread of its own, and is made anew at each reload.

    Making one checks the config, raising `UserError`, and touches neither state nor network: its predecessor
    is still running then. The first `step` comes after the predecessor's `close`.
    """

    name: str

    def step(self) -> Step:
        """Does one round of work. If it raises, the last `Step` stays published and `name` counts as down."""

    def close(self) -> None:
        """Frees what the loop holds. It may come before any step, or never if the process ends in one."""
