from pathlib import Path

import click

from wattledger.cli import options


@click.command("run", context_settings={"allow_interspersed_args": False})
@options.option("--job", show_default="the program's name", help="The job's name in the dashboards.")
@options.option("--json", "json_file", type=options.PATH, help="Also write the figures to this file.")
@options.config_file
@options.state_dir
@options.run_socket
@options.host_roots
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(
    words: tuple[str, ...],
    job: str | None,
    json_file: Path | None,
    config_file: Path | None,
    state_dir: Path,
    run_socket: str,
    sysfs: Path,
    procfs: Path,
    cgroupfs: Path,
) -> None:
    """Run a command, and print its energy and carbon."""
    from wattledger.host import Host
    from wattledger.measure.run import run

    config = options.read_config(config_file)
    run(words, job, json_file, config, Host(sysfs, procfs, cgroupfs), state_dir, run_socket)
