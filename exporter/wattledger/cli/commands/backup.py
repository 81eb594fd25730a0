"""`wattledger backup`."""

from pathlib import Path

import click

from wattledger.cli import options


@click.command("backup")
@click.argument("file", type=options.PATH)
@options.config_file
@options.state_dir
@options.ledger_url
def command(file: Path, config_file: Path | None, state_dir: Path, ledger_url: str | None) -> None:
    """Write a consistent copy of the SQLite ledger, also while the collector runs."""
    from contextlib import closing

    from wattledger.config.servers import with_urls
    from wattledger.ledger.database import Database

    config = with_urls(options.read_config(config_file), ledger=ledger_url)
    with closing(Database(config.ledger.url, state_dir)) as database:
        database.back_up(file)
    click.echo(f"Copied {database.name} to {file} ({file.stat().st_size / 1e6:,.1f} MB).")
