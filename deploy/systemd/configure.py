"""Checks install.sh's settings with the version being installed, and only then saves them.

Prints where the collector will look for Prometheus.
"""

import argparse
import re
import stat
import sys
from pathlib import Path

import msgspec
import yaml
from passwords import ask_for_password, checks_clients
from settings import ETC, File, Files, Service

from wattledger.addresses import is_loopback
from wattledger.config import Config, load_config
from wattledger.errors import UserError
from wattledger.grid import site_factor
from wattledger.serve.server import split_address
from wattledger.stack.passwords import read_password

ADDRESS, PROMETHEUS = "WATTLEDGER_WEB_LISTEN_ADDRESS", "WATTLEDGER_PROMETHEUS_URL"
OPEN_BY_CHOICE = "INSTALLED_WITH_NO_PASSWORD_AT"
DEFAULT_ADDRESSES = {"node": "127.0.0.1:9877", "collector": "127.0.0.1:9878"}


def settle_config(zone: str, cloud_region: str, given: str) -> tuple[bytes, Config]:
    """The config file as it is to be. One that exists is replaced only by a whole file."""
    grid = {key: value for key, value in (("zone", zone), ("cloud_region", cloud_region)) if value}
    minimal = msgspec.convert({"grid": grid}, Config)
    asked = site_factor(minimal)
    path = Path(given) if given else ETC / "config.yml"
    if grid and not (given or path.exists()):
        return yaml.safe_dump({"grid": grid}).encode(), minimal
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
    return path.read_bytes(), config


def check_no_secrets(config: Config) -> None:
    """Every user's commands read the installed config, so it is open to all unless an admin has closed it."""
    path = ETC / "config.yml"
    if path.exists() and not path.stat().st_mode & stat.S_IROTH:
        return
    if re.search(r"://[^/@]*:.*@|[?&]password=", config.ledger.url or ""):
        raise UserError(
            f"all users can read {path}, and ledger.url holds a password."
            f" Give it as WATTLEDGER_LEDGER_URL in {ETC}/collector.env instead"
        )
    if any(re.search(r"[@?]", target.webhook or "") for target in (*config.on_job_end, *config.on_budget)):
        raise UserError(
            f"all users can read {path}, and a webhook may hold a secret. Use webhook_file instead"
        )


def check_address(address: str) -> str:
    if not re.fullmatch(r"[][\w.:%-]+", address):
        raise UserError(f"expected HOST:PORT, such as 127.0.0.1:9877 or :9877, got {address!r}")
    split_address(address)
    return address


def check_prometheus(urls: list[str]) -> str:
    """As a variable holds a flag that is repeated."""
    for url in urls:
        try:
            msgspec.convert({"prometheus": {"url": url}}, Config)
        except msgspec.ValidationError as error:
            raise UserError(f"--prometheus-url: {str(error).partition(' - at ')[0]}") from None
    return " ".join(urls)


def settle_service(service: Service, address: str, password: str, no_password: bool, config: Config) -> Files:
    """The service's files as they are to be. Its port opens only if guarded, or by choice.

    A node on loopback needs neither, since it shows a machine's own users only the jobs that run there.
    """
    if address:
        service.set(ADDRESS, check_address(address))
    files = ask_for_password(service, password) if password else {}
    address = service.get(ADDRESS) or DEFAULT_ADDRESSES[service.name]
    is_safe = config.access if service.name == "collector" else is_loopback(f"//{address}")
    if not (is_safe or password or checks_clients(service)):
        if no_password:
            service.set(OPEN_BY_CHOICE, address)
        elif service.get(OPEN_BY_CHOICE) != address:
            raise UserError(
                f"at {address}, the {service.name} would show job, team and user names to anyone who can"
                " connect. Add --password-file FILE and give Prometheus that password, or add --no-password"
            )
    return files | service.files()


def main(given: argparse.Namespace) -> None:
    content, config = settle_config(given.zone, given.cloud_region, given.config)
    check_no_secrets(config)
    files = {ETC / "config.yml": File(content)}
    password = read_password(given.password_file) if given.password_file else ""
    node, collector = Service("node", "wattledger"), Service("collector", "wattledger-collector")
    if given.prometheus_url:
        collector.set(PROMETHEUS, check_prometheus(given.prometheus_url))
    for service, address in (node, given.node), (collector, given.collector):
        if address is not None:
            files |= settle_service(service, address, password, given.no_password, config)
    ETC.mkdir(exist_ok=True)
    for path, file in files.items():
        file.save(path)
    print(collector.get(PROMETHEUS) or " ".join(config.prometheus.urls))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in "name", "zone", "cloud-region", "config", "password-file":
        parser.add_argument(f"--{flag}")
    for flag in "node", "collector":
        parser.add_argument(f"--{flag}", help="It is installed. The value is its new address, or empty.")
    parser.add_argument("--prometheus-url", action="append")
    parser.add_argument("--no-password", action="store_true")
    arguments = parser.parse_args()
    try:
        main(arguments)
    except UserError as error:
        sys.exit(f"{arguments.name}: {error}")
