"""`wattledger export`."""

import re
from pathlib import Path

import click

from wattledger.cli import options

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d{1,9})([smhdw])"


def _seconds(ctx: click.Context, param: click.Parameter, value: str) -> int:
    text = value.lower().replace(" ", "")
    if text.isdecimal():
        text += "s"
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise click.BadParameter(f"{value!r} is not a duration such as 30s, 1m, 6h or 15d.")
    return sum(int(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_PART, text))


@click.command()
@click.argument("directory", type=click.Path(path_type=Path, file_okay=False))
@options.config_file
@options.option(
    "--memory",
    default="6h",
    metavar="DURATION",
    callback=_seconds,
    help="The longest outage that the books bridge. Rule time grows with it.",
)
@options.option(
    "--rule-interval",
    "interval",
    default="1m",
    metavar="DURATION",
    callback=_seconds,
    help="How often energy is booked.",
)
def command(directory: Path, config_file: Path | None, memory: int, interval: int) -> None:
    """Write the rules and dashboards for a stack that you already have."""
    from wattledger.stack.export import export

    if not 0 < interval <= 300:  # Exporters hold a finished job for ten minutes.
        raise click.BadParameter("it must be between 1s and 5m.", param_hint="--rule-interval")
    options.read_config(config_file)  # The files are the same for every config, but a bad one is still said.
    for path in export(directory, memory, interval):
        click.echo(path)
    click.echo(
        f"\nAdd {directory.resolve() / 'alerts/*.rules.yml'} to Prometheus's rule_files,"
        f" and import or provision {directory.resolve() / 'dashboards'} in Grafana.",
        err=True,
    )
