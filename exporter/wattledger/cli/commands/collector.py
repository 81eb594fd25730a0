"""wattledger collector"""

from typing import Any

import click

from wattledger.cli import options


@click.command("collector")
@options.server(9878, 60, "Seconds between budget updates. Outside services keep their own pace.")
@options.option("--prometheus.url", help="Where budgets read their totals, in place of the config's.")
def command(**settings: Any) -> None:
    """Serve live grid intensity, budgets and Dataflow jobs: one for each site."""
    from wattledger.collector.program import run

    run(**settings)
