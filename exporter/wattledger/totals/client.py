"""Instant queries to Prometheus, or to anything with its API."""

import json
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import requests
from msgspec import Struct

from wattledger.config.prometheus import PrometheusConfig
from wattledger.errors import UserError

MAX_REPLY_BYTES = 256 << 20
Labels = dict[str, str]

_CONNECT_SECONDS = 10
# Thanos and VictoriaMetrics would otherwise answer from the stores that happen to be up.
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": "1"}


class NoServerError(UserError):
    def __init__(self, url: str, local: bool) -> None:
        super().__init__(
            f"Nothing answers at {url}. Give Prometheus's address with --prometheus.url."
            " `wattledger up` prints it, and keeps it in the file prometheus.url in its state directory."
        )
        self.local = local


class Series(Struct, gc=False):
    metric: Labels
    value: tuple[float, float] = (0, 0)
    values: list[tuple[float, float]] = []


class _Data(Struct):
    result: list[Series] = []


class _Reply(Struct):
    status: str
    data: _Data | None = None
    error: str = ""


def quoted(text: str) -> str:
    """A PromQL string. JSON's escapes are a subset of Go's."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def matchers(labels: Labels) -> str:
    return ", ".join(f"{name}={quoted(value)}" for name, value in labels.items())


class Prometheus:
    def __init__(self, config: PrometheusConfig) -> None:
        self._config = config
        self.url = (config.url if "://" in config.url else f"http://{config.url}").rstrip("/")
        self._session = requests.Session()
        self._local = urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")
        self._session.trust_env = not self._local
        if config.ca_file and not Path(config.ca_file).is_file():
            raise UserError(f"prometheus.ca_file: there is no file {config.ca_file}")
        if config.tenant:
            self._session.headers[config.tenant_header] = config.tenant
        if config.token_file or config.basic_auth:
            self._session.auth = self._sign
            self._sign(requests.Request("GET", self.url).prepare())

    def close(self) -> None:
        self._session.close()

    def values(self, promql: str, at: int) -> list[tuple[Labels, float]]:
        return [(series.metric, series.value[1]) for series in self.series(promql, at)]

    def series(self, promql: str, at: int) -> list[Series]:
        status, body = self._post({"query": promql, "time": str(at), **_WHOLE_ANSWERS})
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise UserError(
                f"{self.url} refused us (HTTP {status}). Check token_file, basic_auth and tenant"
                " in the config's `prometheus` section."
            )
        try:
            reply = msgspec.json.decode(body, type=_Reply, strict=False)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise UserError(
                f"{self.url} did not answer as Prometheus does (HTTP {status})."
                " Its URL is what comes before /api/v1/query."
            ) from None
        if reply.status != "success" or reply.data is None:
            raise UserError(f"{self.url} could not answer (HTTP {status}): {reply.error[:300]!r}")
        return reply.data.result

    def _post(self, form: dict[str, str]) -> tuple[int, bytearray]:
        seconds = self._config.timeout_seconds
        try:
            with self._session.post(
                f"{self.url}/api/v1/query",
                form,
                timeout=(min(seconds, _CONNECT_SECONDS), seconds),
                verify=self._config.ca_file or True,
                allow_redirects=False,
                stream=True,
            ) as reply:
                body = bytearray()
                for chunk in reply.iter_content(1 << 20):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise UserError(f"{self.url} sent over {MAX_REPLY_BYTES >> 20} MiB. Ask for less.")
                return reply.status_code, body
        except requests.exceptions.SSLError:
            raise UserError(f"TLS to {self.url} failed. For a private CA, set prometheus.ca_file.") from None
        except requests.ReadTimeout:
            raise UserError(
                f"{self.url} took over {seconds:g} s. Ask for less, or raise prometheus.timeout_seconds."
            ) from None
        except (OSError, ValueError):
            raise NoServerError(self.url, self._local) from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Secrets are read for each request, since they get rotated."""
        if basic := self._config.basic_auth:
            sign = requests.auth.HTTPBasicAuth(basic.username.encode(), _secret(basic.password_file).encode())
            return sign(request)  # type: ignore[no-any-return]
        token = _secret(self._config.token_file or "").strip().removeprefix("Bearer ")
        if not token.isascii() or not token.isprintable():
            raise UserError(f"{self._config.token_file} must hold the token alone, on one line")
        request.headers["Authorization"] = f"Bearer {token}"
        return request


def _secret(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            secret = file.read(1 << 16).strip("\n")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if not secret:
        raise UserError(f"{path} is empty")
    return secret
