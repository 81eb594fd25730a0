"""`wattledger restore`."""

import os
from pathlib import Path
from typing import BinaryIO

import click

from wattledger import state_lock
from wattledger.cli import options
from wattledger.errors import UserError


@click.command("restore")
@click.argument("file", type=click.File("rb"))
@options.config_file
@options.state_dir
def command(file: BinaryIO, config_file: Path | None, state_dir: Path) -> None:
    """Check a backup, and put it in the SQLite ledger's place. Stop the collector first.

    FILE may be - for standard input. The ledger that it replaces is kept.
    """
    from wattledger.config import load_config
    from wattledger.ledger.database import Database

    database = Database(load_config(config_file).ledger.url, state_dir)
    if not os.path.isdir(state_dir):
        raise UserError(f"There is no folder {state_dir} that we may read. Check --state-dir.")
    if not os.geteuid() and state_dir.stat().st_uid:
        raise UserError(f"Run this as the owner of {state_dir}, or the collector could not open the files.")
    with open(state_lock.lock(state_dir / state_lock.COLLECTOR), "rb"):
        replaced = database.restore(file)
    click.echo(f"Restored {database.name}.")
    if replaced:
        click.echo(f"The ledger that it replaces is in {replaced}. Delete that once the totals look right.")
