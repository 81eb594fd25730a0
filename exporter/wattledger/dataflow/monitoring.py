"""Reads time series from Cloud Monitoring through Google's client: whole, or not at all."""

import json
import math
import re
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from msgspec import Struct

from wattledger.errors import UserError
from wattledger.periods import MINUTE

RETRY_PAUSES_SECONDS = (1, 3, 9)
TIMEOUT_SECONDS = 90
_SCOPE = "https://www.googleapis.com/auth/monitoring.read"
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|\[::1\]):\d+")
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 2000),
]


class MonitoringError(UserError):
    def __init__(self, detail: str, remedy: str, passing: bool = False) -> None:
        super().__init__(f"{detail}. {remedy}")
        self.detail, self.remedy, self.passing = detail, remedy, passing


class MetricQuery(Struct, frozen=True):
    metric: str
    resource: str
    aligner: str = "ALIGN_MEAN"
    reducer: str = "REDUCE_NONE"
    group_by: tuple[str, ...] = ()
    job_label: str = "metric.labels.job_id"
    optional: bool = True
    """A project that never sent it may not know the metric."""


class TimeSeries(Struct):
    labels: dict[str, str]
    """The metric's, the resource's and the metadata's together."""
    points: dict[int, float] = {}
    """By the end of their period."""


def require_client() -> None:
    try:
        installed = find_spec("google.cloud.monitoring_v3")
    except ModuleNotFoundError:
        installed = None
    if not installed:
        raise UserError("Dataflow needs Google's client. In a clone of wattledger: pip install '.[dataflow]'")


class Monitoring:
    def __init__(self, endpoint: str | None, sleep: Callable[[float], None] = time.sleep) -> None:
        """Neither imports the client nor looks for credentials until the first read."""
        require_client()
        self.series_read = 0
        self._endpoint, self._sleep = endpoint, sleep
        self._client: Any = None

    def read(
        self,
        project: str,
        query: MetricQuery,
        start: int,
        end: int,
        job_ids: Sequence[str] = (),
        period_seconds: int = MINUTE,
    ) -> list[TimeSeries]:
        """Points that end after `start` and up to `end`, of at most 100 named jobs or of all."""
        terms = [f'metric.type = "{query.metric}"', f'resource.type = "{query.resource}"']
        if job_ids:
            ids = ", ".join(map(json.dumps, job_ids))
            terms.append(f"{query.job_label} = {ids if len(job_ids) == 1 else f'one_of({ids})'}")
        request = {
            "name": f"projects/{project}",
            "filter": " AND ".join(terms),
            "interval": {"start_time": {"seconds": start}, "end_time": {"seconds": end}},
            "aggregation": {
                "alignment_period": {"seconds": period_seconds},
                "per_series_aligner": query.aligner,
                "cross_series_reducer": query.reducer,
                "group_by_fields": query.group_by,
            },
        }
        for pause in RETRY_PAUSES_SECONDS:
            try:
                return self._list(request, query.optional, start, end)
            except MonitoringError as error:
                if not error.passing:
                    raise
            self._sleep(pause)
        return self._list(request, query.optional, start, end)

    def close(self) -> None:
        if self._client:
            self._client.transport.close()

    def _list(self, request: dict[str, Any], optional: bool, start: int, end: int) -> list[TimeSeries]:
        from google.api_core.exceptions import GoogleAPICallError, NotFound
        from google.auth.exceptions import GoogleAuthError

        merged: dict[frozenset[tuple[str, str]], TimeSeries] = {}
        try:
            self._client = self._client or _connect(self._endpoint)
            pager = self._client.list_time_series(request=request, timeout=TIMEOUT_SECONDS, retry=None)
            for page in pager.pages:
                raw = type(page).pb(page)  # the wrappers cost ten times the time
                if raw.execution_errors:
                    raise MonitoringError("Cloud Monitoring sent a partial reply", "Try again later.", True)
                for part in raw.time_series:
                    labels = _labels(part)
                    series = merged.setdefault(frozenset(labels.items()), TimeSeries(labels))
                    _add_points(series, part, start, end)
        except GoogleAuthError as error:
            raise _refusal(401, f"no usable Google credentials ({type(error).__name__})") from None
        except GoogleAPICallError as error:
            if not (optional and isinstance(error, NotFound)):
                words = " ".join(str(error.message).split())[:200].rstrip(".")
                raise _refusal(error.code, f"Cloud Monitoring: {type(error).__name__}: {words}") from None
        finally:
            self.series_read += max(1, len(merged))
        return list(merged.values())


def _connect(endpoint: str | None) -> Any:
    import grpc
    from google.cloud.monitoring_v3 import MetricServiceClient
    from google.cloud.monitoring_v3.services.metric_service.transports import MetricServiceGrpcTransport

    if endpoint and _LOOPBACK.fullmatch(endpoint):
        channel = grpc.insecure_channel(endpoint, _CHANNEL_OPTIONS)
        return MetricServiceClient(transport=MetricServiceGrpcTransport(channel=channel))
    return MetricServiceClient(client_options={"api_endpoint": endpoint, "scopes": [_SCOPE]})


def _refusal(status: int | None, detail: str) -> MonitoringError:
    remedies: dict[int | None, str] = {
        401: "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.",
        403: "Grant roles/monitoring.viewer on the project, and enable its Cloud Monitoring API.",
        404: "Check the project's id.",
        429: "Raise the project's quota of time series queries, or `dataflow.poll_seconds`.",
    }
    remedy = remedies.get(status, "Check the network and `dataflow.endpoint`.")
    return MonitoringError(detail, remedy, passing=status == 429 or (status or 0) >= 500)


def _labels(series: Any) -> dict[str, str]:
    system = {name: value.string_value for name, value in series.metadata.system_labels.fields.items()}
    return {**series.metadata.user_labels, **system, **series.resource.labels, **series.metric.labels}


def _add_points(series: TimeSeries, part: Any, start: int, end: int) -> None:
    if not (points := list(part.points)):
        return
    # The member that is not set reads as 0.
    values = [point.value.double_value or point.value.int64_value for point in points]
    newest, oldest = points[0].interval.end_time.seconds, points[-1].interval.end_time.seconds
    minutes = range(newest, oldest - 1, -MINUTE)
    regular = len(minutes) == len(points) and start < oldest <= newest <= end and not newest % MINUTE
    if regular and min(values) >= 0 and sum(values) < math.inf:
        # As nearly always, no hole and nothing to refuse. Reading each point's time would double the cost.
        series.points.update(zip(minutes, values, strict=True))
        return
    for point, value in zip(points, values, strict=True):
        if start < (moment := point.interval.end_time.seconds) <= end and 0 <= value < math.inf:
            series.points[moment + -moment % MINUTE] = value
