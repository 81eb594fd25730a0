"""Checks install.sh's settings with the version being installed, and only then saves them.

Prints where the collector will look for Prometheus.
"""

import os
import re
import sys
from pathlib import Path

import msgspec
import yaml

from wattledger.config import Config, load_config
from wattledger.errors import UserError
from wattledger.grid import site_factor
from wattledger.serve.server import split_address

ETC = Path("/etc/wattledger")
ADDRESS, PROMETHEUS = "WATTLEDGER_WEB_LISTEN_ADDRESS", "WATTLEDGER_PROMETHEUS_URL"


def settle_config(zone: str, cloud_region: str, given: str) -> bytes:
    """The config file as it is to be. One that exists is replaced only by a whole file."""
    grid = {key: value for key, value in (("zone", zone), ("cloud_region", cloud_region)) if value}
    asked = site_factor(msgspec.convert({"grid": grid}, Config))
    path = Path(given) if given else ETC / "config.yml"
    if grid and not (given or path.exists()):
        return yaml.safe_dump({"grid": grid}).encode()
    config = load_config(path) if given or path.exists() else Config()
    if not (config.grid.zone or config.grid.cloud_region):
        raise UserError(
            "say where the electricity comes from, since carbon booked in a wrong zone stays wrong: "
            + (
                f"set grid.zone (or `world`) or grid.cloud_region in {path}"
                if path.exists()
                else "--zone DE, --cloud-region gcp/europe-west1, or --zone world for the world average"
            )
        )
    if (found := site_factor(config).grid_zone) != asked.grid_zone and grid:
        raise UserError(
            f"{path} has zone {found}, not {asked.grid_zone}; edit it, or replace it with --config"
        )
    return path.read_bytes()


def check_address(address: str) -> str:
    if not re.fullmatch(r"[][\w.:%-]+", address):
        raise UserError(f"expected HOST:PORT, such as 127.0.0.1:9877 or :9877, got {address!r}")
    split_address(address)
    return address


def check_prometheus(urls: tuple[str, ...]) -> str:
    """As a variable holds a flag that is repeated."""
    for url in urls:
        try:
            msgspec.convert({"prometheus": {"url": url}}, Config)
        except msgspec.ValidationError as error:
            raise UserError(f"--prometheus-url: {str(error).partition(' - at ')[0]}") from None
    return " ".join(urls)


def settle_variables(path: Path, variables: dict[str, str]) -> bytes:
    lines = path.read_bytes().splitlines() if path.exists() else []
    for name, value in variables.items():
        if value:
            start = f"{name}=".encode()
            lines = [*(line for line in lines if not line.startswith(start)), start + value.encode()]
    return b"".join(line + b"\n" for line in lines)


def prometheus_in_use(variables: bytes) -> str:
    given = re.findall(rf"(?m)^{PROMETHEUS}=(.+)", variables.decode(errors="replace"))
    url = given[-1] if given else load_config(ETC / "config.yml").prometheus.url
    return url if isinstance(url, str) else " ".join(url)


def main(
    zone: str, cloud_region: str, config: str, node_address: str, collector_address: str, *prometheus: str
) -> None:
    files = {ETC / "config.yml": settle_config(zone, cloud_region, config)}
    node = {ADDRESS: node_address and check_address(node_address)}
    collector = {
        ADDRESS: collector_address and check_address(collector_address),
        PROMETHEUS: check_prometheus(prometheus),
    }
    for path, variables in ((ETC / "node.env", node), (ETC / "collector.env", collector)):
        if content := settle_variables(path, variables):
            files[path] = content
    ETC.mkdir(exist_ok=True)
    for path, content in files.items():
        if not path.exists() or path.read_bytes() != content:
            # Only systemd reads the variables, which may come to hold a database's password.
            os.umask(0o077 if path.suffix == ".env" else 0o022)
            path.write_bytes(content)
    print(prometheus_in_use(files.get(ETC / "collector.env", b"")))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except UserError as error:
        sys.exit(f"install.sh: {error}")
