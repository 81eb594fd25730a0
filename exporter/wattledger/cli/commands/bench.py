import signal
import sys
from pathlib import Path
from typing import Any

import click

from wattledger.cli import options
from wattledger.host import Host


@click.command("bench", context_settings={"allow_interspersed_args": False})
@options.option("--idle-time", type=float, default=0, help="Seconds of measuring idle power, to subtract it.")
@options.option("--preheat", type=click.IntRange(0), default=0, help="Unmeasured iterations to run first.")
@options.option("--max-iters", type=click.IntRange(1), default=10, help="Iterations to measure.")
@options.option("--tokens", type=click.IntRange(1), help="Units of work in one iteration.")
@options.option("--out", type=options.PATH, help="A folder in which to keep the runs.")
@options.option("--show-output", is_flag=True, help="Show what the commands print.")
@options.config_file
@options.host
@click.argument("words", metavar="-- COMMAND... [--vs COMMAND...]...", nargs=-1, required=True)
def command(
    words: tuple[str, ...], show_output: bool, config_file: Path | None, host: Host, **plan: Any
) -> None:
    """Measure commands repeatedly, and compare them."""
    from wattledger.measure.bench import BenchPlan, bench_commands

    config = options.read_config(config_file)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        bench_commands(words, BenchPlan(**plan), show_output, config, host)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
