"""Queries to Prometheus, or to anything with its API."""

import json
import math
from collections.abc import Iterator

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


class Series(Struct, gc=False):
    metric: Labels
    value: Sample = (0, 0)
    values: list[Sample] = []


class _Data(Struct):
    result: list[msgspec.Raw] = []


class _QueryReply(Struct):
    status: str
    data: _Data | None = None
    error: str = ""


_SERIES = msgspec.json.Decoder(Series, strict=False)


def quoted(text: str) -> str:
    """Quotes text as a PromQL string. JSON's escapes are a subset of Go's."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def replicas(config: PrometheusConfig) -> list["Prometheus"]:
    return [Prometheus(url, config) for url in config.urls]


class Prometheus(Endpoint):
    def __init__(self, url: str, config: PrometheusConfig) -> None:
        super().__init__("prometheus", url, config)
        if config.tenant:
            self.headers[config.tenant_header] = config.tenant

    def clock(self) -> float:
        found = self._query("query", query="vector(time())")
        return min((series.value[1] for series in found), default=math.inf)

    def values(self, promql: str, at: float) -> list[tuple[Labels, float]]:
        return [(series.metric, series.value[1]) for series in self.series(promql, at)]

    def series(self, promql: str, at: float) -> Iterator[Series]:
        return self._query("query", query=promql, time=f"{at:.3f}")

    def steps(self, promql: str, start: int, end: int, step: int) -> list[Sample]:
        """Runs a range query that gives one series, and returns its samples."""
        found = self._query("query_range", query=promql, start=str(start), end=str(end), step=str(step))
        return [sample for series in found for sample in series.values]

    def _query(self, path: str, **form: str) -> Iterator[Series]:
        """Runs a query, and decodes its series one at a time to save memory."""
        status, body = self.ask("POST", f"/api/v1/{path}", form | _WHOLE_ANSWERS)
        try:
            reply = msgspec.json.decode(body, type=_QueryReply)
            if reply.status != "success" or reply.data is None:
                raise UserError(f"{self.url} could not answer (HTTP {status}): {reply.error[:300]!r}")
            yield from map(_SERIES.decode, reply.data.result)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise UserError(
                f"{self.url} did not answer as Prometheus does (HTTP {status})."
                " Its URL is what comes before /api/v1/query."
            ) from None
