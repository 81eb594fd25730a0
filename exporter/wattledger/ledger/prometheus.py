"""Queries to Prometheus, or to anything with its API."""

import json
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from wattledger.config.servers import PrometheusConfig
from wattledger.endpoint import Endpoint
from wattledger.errors import UserError
from wattledger.records import Labels

# Thanos and VictoriaMetrics would otherwise answer from the stores that happen to be up, or from a cache
# that lacks late samples.
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": "1", "nocache": "1"}

Sample = tuple[float, float]
"""A time and a value."""
L = TypeVar("L")


class Series(Struct, Generic[L], gc=False):
    metric: L
    value: Sample = (0, 0)
    values: list[Sample] = []


class _Data(Struct, Generic[L]):
    result: list[Series[L]] = []


class _Reply(Struct, Generic[L]):
    status: str
    data: _Data[L] | None = None
    error: str = ""


def quoted(text: str) -> str:
    """A PromQL string. JSON's escapes are a subset of Go's."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def replicas(config: PrometheusConfig) -> list["Prometheus"]:
    return [Prometheus(url, config) for url in config.urls]


class Prometheus(Endpoint):
    def __init__(self, url: str, config: PrometheusConfig) -> None:
        super().__init__("prometheus", url, config)
        if config.tenant:
            self.headers[config.tenant_header] = config.tenant

    def clock(self) -> float:
        return self._query("query", dict, query="vector(time())")[0].value[1]

    def values(self, promql: str, at: float) -> list[tuple[Labels, float]]:
        return [(series.metric, series.value[1]) for series in self.series(promql, at, Labels)]

    def series(self, promql: str, at: float, labels: type[L]) -> list[Series[L]]:
        """`labels` is the type into which each series' labels are read."""
        return self._query("query", labels, query=promql, time=f"{at:.3f}")

    def steps(self, promql: str, start: int, end: int, step: int) -> list[Sample]:
        """The values over time of a query that gives one series."""
        found = self._query("query_range", dict, query=promql, start=str(start), end=str(end), step=str(step))
        return [sample for series in found for sample in series.values]

    def _query(self, path: str, labels: type[L], **form: str) -> list[Series[L]]:
        status, body = self.ask("POST", f"/api/v1/{path}", form | _WHOLE_ANSWERS)
        try:
            reply = msgspec.json.decode(body, type=_Reply[labels], strict=False)  # type: ignore[valid-type]
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise UserError(
                f"{self.url} did not answer as Prometheus does (HTTP {status})."
                " Its URL is what comes before /api/v1/query."
            ) from None
        if reply.status != "success" or reply.data is None:
            raise UserError(f"{self.url} could not answer (HTTP {status}): {reply.error[:300]!r}")
        return reply.data.result
