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
    node_name: str,
    run_socket: str,
    sysfs: Path,
    procfs: Path,
    cgroupfs: Path,
) -> None:
    """Publish this machine's energy, by device and by job."""
    from wattledger.host import Host
    from wattledger.node.program import run

    config = options.read_config(config_file)
    run(
        config,
        Host(sysfs, procfs, cgroupfs),
        node_name,
        state_dir,
        address,
        web_config_file,
        interval,
        run_socket,
    )
