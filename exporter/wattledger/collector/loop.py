"""What the collector asks of each of its loops."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from wattledger.config import Config
from wattledger.grid.feed import Feed
from wattledger.host import Clock
from wattledger.ledger.database import Database
from wattledger.records import Health
from wattledger.serve.exposition import Family
from wattledger.serve.page import Html


class Context(Struct, frozen=True):
    config: Config
    state_dir: Path
    """Ours alone among collectors, but perhaps shared with a node: use file names of your own."""
    interval: float
    clock: Clock
    feeds: Sequence[Feed]
    ledger: Database


class Step(Struct, frozen=True):
    """What a loop shows until its next step. Samples are in lists, since they are read again and again."""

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
        """May block. If it raises, the last step stays on show, `name` is down and it is called again."""

    def close(self) -> None:
        """May come before any step. The process may also end in the middle of one, with no `close`."""
