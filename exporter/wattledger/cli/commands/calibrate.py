from pathlib import Path

import click

from wattledger.cli import options


@click.command("calibrate")
@options.config_file
@options.state_dir
@options.option("--duration", type=options.Seconds(1, 86400), default=60, help="Seconds to measure for.")
@options.host_roots
def command(
    config_file: Path | None, state_dir: Path, duration: float, sysfs: Path, procfs: Path, cgroupfs: Path
) -> None:
    """Measure each device's idle power, for the exporter to use."""
    from wattledger.host import Host
    from wattledger.node.calibrate import calibrate

    config = options.read_config(config_file)
    calibrate(config, Host(sysfs, procfs, cgroupfs), state_dir, duration, click.echo)
