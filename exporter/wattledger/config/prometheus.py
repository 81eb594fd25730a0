"""The `prometheus` and `price` sections: where totals are read, and what a kWh costs."""

import re
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta
from msgspec.structs import replace

from wattledger.config.section import Section
from wattledger.errors import UserError

if TYPE_CHECKING:
    from wattledger.config.schema import Config


class BasicAuthConfig(Section, frozen=True):
    username: str
    password_file: str


class PrometheusConfig(Section, frozen=True):
    url: str = "http://127.0.0.1:9090"
    token_file: str | None = None
    basic_auth: BasicAuthConfig | None = None
    tenant: Annotated[str, Meta(pattern=r"^[!-~]+\Z")] | None = None
    tenant_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9-]+\Z")] = "X-Scope-OrgID"
    ca_file: str | None = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=600)] = 120

    def __post_init__(self) -> None:
        # The URL is never quoted, since it may hold a password.
        if "@" in self.url:
            raise ValueError("`url` would show its password in logs: use `basic_auth`")
        if not re.fullmatch(r"(https?://)?([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/[^\s?#]*)?", self.url, re.I):
            raise ValueError("`url`: expected an address such as http://127.0.0.1:9090")
        if self.token_file and self.basic_auth:
            raise ValueError("give `token_file` or `basic_auth`, not both")


class PriceConfig(Section, frozen=True):
    per_kwh: Annotated[float, Meta(ge=0, le=1e9)]
    currency: str = ""


def with_url(config: "Config", url: str | None) -> "Config":
    """Applies the flag --prometheus.url."""
    try:
        return replace(config, prometheus=replace(config.prometheus, url=url.strip())) if url else config
    except ValueError as error:
        raise UserError(f"--prometheus.url: {error}") from None
