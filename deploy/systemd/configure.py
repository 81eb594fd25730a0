"""Checks install.sh's settings with the version being installed, and only then saves them."""

import os
import re
import sys
from pathlib import Path

import msgspec
import yaml

from wattledger.config import Config, load_config
from wattledger.errors import UserError
from wattledger.grid import tariff
from wattledger.serve.server import split_address

ETC = Path("/etc/wattledger")


def settle_config(zone: str, cloud_region: str, given: str) -> bytes:
    """The config file as it is to be. One that exists is replaced only by a whole file."""
    grid = {key: value for key, value in (("zone", zone), ("cloud_region", cloud_region)) if value}
    asked = tariff(msgspec.convert({"grid": grid}, Config))
    path = Path(given) if given else ETC / "config.yml"
    if grid and not (given or path.exists()):
        return yaml.safe_dump({"grid": grid}).encode()
    config = load_config(path) if given or path.exists() else Config()
    if not (config.grid.zone or config.grid.cloud_region):
        raise UserError(
            "say where the electricity comes from, since carbon booked at a wrong intensity stays wrong: "
            + (
                f"set grid.zone (or `world`) or grid.cloud_region in {path}"
                if path.exists()
                else "--zone DE, --cloud-region gcp/europe-west1, or --zone world for the world average"
            )
        )
    if (found := tariff(config).grid_zone) != asked.grid_zone and grid:
        raise UserError(
            f"{path} has zone {found}, not {asked.grid_zone}; edit it, or replace it with --config"
        )
    return path.read_bytes()


def settle_address(path: Path, address: str) -> bytes:
    if not re.fullmatch(r"[][\w.:%-]+", address):
        raise UserError(f"expected HOST:PORT, such as 127.0.0.1:9877 or :9877, got {address!r}")
    split_address(address)
    name = b"WATTLEDGER_WEB_LISTEN_ADDRESS="
    lines = path.read_bytes().splitlines() if path.exists() else []
    return b"\n".join([*(line for line in lines if not line.startswith(name)), name + address.encode(), b""])


def main(zone: str, cloud_region: str, config: str, node_address: str, collector_address: str) -> None:
    files = {ETC / "config.yml": settle_config(zone, cloud_region, config)}
    for path, address in ((ETC / "node.env", node_address), (ETC / "collector.env", collector_address)):
        if address:
            files[path] = settle_address(path, address)
    ETC.mkdir(exist_ok=True)
    for path, content in files.items():
        if not path.exists() or path.read_bytes() != content:
            # Only systemd reads the variables, which may come to hold a proxy's password.
            os.umask(0o077 if path.suffix == ".env" else 0o022)
            path.write_bytes(content)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except UserError as error:
        sys.exit(f"install.sh: {error}")
