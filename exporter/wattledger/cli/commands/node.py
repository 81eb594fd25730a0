from pathlib import Path

import click

from wattledger.cli import options


@click.command("node")
@options.server(9877, 5, "Seconds between readings.")
@options.node_name
@options.run_socket
@options.host_roots
def command(
    config_file: Path | None,
    address: str,
    web_config_file: Path | None,
    state_dir: Path,
    interval: float,
    log_level: str,
    node_name: str,
    run_socket: str,
    sysfs: Path,
    procfs: Path,
    cgroupfs: Path,
) -> None:
    """Publish this machine's energy, by device and by job."""
    from wattledger.host import Host
    from wattledger.node.program import run
    from wattledger.serve.service import start_logging

    start_logging(log_level)
    config = options.read_config(config_file)
    host = Host(sysfs, procfs, cgroupfs)
    run(config, host, node_name, state_dir, address, web_config_file, interval, run_socket)
