"""`wattledger report`."""

from pathlib import Path

import click

from wattledger.cli import options
from wattledger.records import GROUPINGS


def _groups(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    groups = [word.strip().lower().replace("-", "_") for value in values for word in value.split(",")]
    if unknown := [group for group in groups if group not in GROUPINGS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(GROUPINGS)}.")
    return groups


# Filters take no variable: a job's environment may hold WATTLEDGER_TEAM for another purpose.
@click.command("report")
@options.config_file
@options.option("--collector.url", metavar="URL", help="Whom to ask, in place of the config's.")
@options.prometheus_url
@options.option(
    "--period",
    help="today, yesterday, week, month, quarter, year, last-month and so on; 24h or 7d; 2026, 2026-Q1, "
    "2026-02, 2026-W07 or 2026-02-17.  [default: month]",
)
@options.option("--from", "start", metavar="WHEN", help="A time, or the first period to include.")
@options.option("--to", "end", metavar="WHEN", help="A time, or the last period to include.  [default: now]")
@options.option(
    "--by", multiple=True, default=["team"], callback=_groups, help=f"One or more of {', '.join(GROUPINGS)}."
)
@click.option("--job", metavar="ID", help="One job's footprint. A Slurm array's id sums its tasks.")
@click.option("--compare", nargs=2, metavar="A B", help="Two jobs side by side.")
@click.option("--team", help="Only this team.")
@click.option("--user", help="Only this user.")
@click.option("--job-name", help="Only jobs of this name.")
@click.option("--cluster", help="Only this cluster.")
@click.option("--scheduler", help="Only this scheduler.")
@options.option("--format", "form", type=click.Choice(["table", "csv", "json"], False), default="table")
@options.option("--top", type=click.IntRange(0), default=50, help="The most rows in a table; 0 for all.")
def command(
    config_file: Path | None,
    collector_url: str | None,
    prometheus_url: tuple[str, ...],
    period: str | None,
    start: str | None,
    end: str | None,
    by: list[str],
    job: str | None,
    compare: tuple[str, str] | None,
    form: str,
    top: int,
    **filters: str | None,
) -> None:
    """Totals from the ledger: for a period, for one job, or for two side by side."""
    from wattledger.report.program import run

    if job is not None and compare:
        raise click.UsageError("Give --job or --compare, not both.")
    jobs = compare or ([] if job is None else [job])
    given = {label: value for label, value in filters.items() if value is not None}
    dates = {name: text for name, text in (("period", period), ("from", start), ("to", end)) if text}
    run(options.read_config(config_file), collector_url, prometheus_url, dates, given, by, jobs, form, top)
