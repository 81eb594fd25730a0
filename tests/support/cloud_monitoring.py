"""A stand-in for Cloud Monitoring's ListTimeSeries on loopback, for Google's real client.

Like the service, it returns only the metadata that was grouped by, puts the newest point first, counts pages
in points so that a series can span two, and hides recent samples.
"""

import contextlib
import math
import re
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import fmean

import grpc
from google.cloud.monitoring_v3.types import ListTimeSeriesRequest, ListTimeSeriesResponse

JOB = "dataflow.googleapis.com/job/"
VM = "compute.googleapis.com/instance/"
GPU_POWER = "dataflow.googleapis.com/worker/accelerator/gpu/power/device_usage"
PARTIAL = "partial"
_COMBINE = {"MEAN": fmean, "MAX": max, "DELTA": sum, "SUM": sum}


@dataclass
class Worker:
    start: int
    end: int
    load: object = 0.5
    """A fraction, or a function of the minute's end that gives one."""
    machine_type: str = "n2-standard-4"
    vcpus: int = 4
    zone: str = "europe-west1-b"
    visible: bool = True
    gpu_watts: float = 0

    def minutes(self):
        """(end, seconds up, load)"""
        for end in range(self.start // 60 * 60 + 60, self.end + 60, 60):
            seconds = min(end, self.end) - max(end - 60, self.start)
            yield end, seconds, self.load(end) if callable(self.load) else self.load


@dataclass
class Stored:
    metric: str
    labels: dict
    points: dict
    delay: int
    project: str


@dataclass
class CloudMonitoring:
    now: object = time.time
    page_points: int = 97
    series: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    faults: dict = field(default_factory=lambda: defaultdict(list))
    """By the end of a metric's name: status codes or PARTIAL, one for each of its next queries."""
    denied: set = field(default_factory=set)
    endpoint: str = ""
    _pages: dict = field(default_factory=dict)

    def add_job(self, job_id, workers, name="etl", project="alpha", region="europe-west1", job_load=None):
        vcpus, seconds = defaultdict(int), defaultdict(int)
        for index, worker in enumerate(workers):
            minutes = list(worker.minutes())
            for end, up, _ in minutes:
                vcpus[end] += worker.vcpus
                seconds[end] += worker.vcpus * up
            self._add_worker(project, job_id, f"{job_id}-{index}", worker, minutes)
        total, billed = 0, {}
        for end in range(min(seconds), max(seconds) + 60, 60):
            billed[end] = total = total + seconds[end]
        metrics = {
            "current_num_vcpus": dict(vcpus),
            "total_vcpu_time": billed,
            "memory_capacity": {end: count * 4 << 30 for end, count in vcpus.items()},
            "aggregated_worker_utilization": dict.fromkeys(vcpus if job_load else (), job_load),
        }
        labels = {
            "resource.type": "dataflow_job",
            "resource.labels.project_id": project,
            "resource.labels.job_name": name,
            "resource.labels.region": region,
            "metric.labels.job_id": job_id,
        }
        self.series += [Stored(JOB + name, labels, points, 420, project) for name, points in metrics.items()]

    def _add_worker(self, project, job_id, instance, worker, minutes):
        if worker.visible:
            labels = {
                "resource.type": "gce_instance",
                "resource.labels.instance_id": instance,
                "resource.labels.zone": worker.zone,
                "metadata.user_labels.dataflow_job_id": job_id,
                "metadata.system_labels.machine_type": worker.machine_type,
            }
            self.series += [
                Stored(
                    VM + "cpu/utilization",
                    labels,
                    {end: float(load) for end, _, load in minutes},
                    240,
                    project,
                ),
                Stored(VM + "uptime", labels, {end: float(up) for end, up, _ in minutes}, 240, project),
            ]
        if worker.gpu_watts:
            labels = {
                "resource.type": "dataflow_worker",
                "resource.labels.job_id": job_id,
                "metric.labels.device_uuid": f"GPU-{instance}",
            }
            points = {end: float(worker.gpu_watts) for end, _, _ in minutes}
            self.series.append(Stored(GPU_POWER, labels, points, 240, project))

    def list_time_series(self, request, context):
        if request.page_token:
            return self._pages.pop(request.page_token)
        self.requests.append(request)
        if request.name.removeprefix("projects/") in self.denied:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "Permission monitoring.timeSeries.list denied")
        terms = {
            key: re.findall(r'"([^"]*)"', values)
            for key, values in (term.split(" = ") for term in request.filter.split(" AND "))
        }
        (metric,) = terms.pop("metric.type")
        if (
            any(len(values) > 100 for values in terms.values())
            or request.aggregation.alignment_period.seconds < 60
        ):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "too many strings, or too short a period")
        fault = next(
            (queue.pop(0) for name, queue in self.faults.items() if queue and metric.endswith(name)), None
        )
        if fault not in (None, PARTIAL):
            context.abort(fault, "as the test asked")
        groups = self._select(request, metric, terms)
        pages = self._paged(groups[::2] if fault else groups, whole=metric.endswith("total_vcpu_time"))
        if fault:
            pages[0].execution_errors.add(code=14, message="a zone did not answer")
        for index, page in enumerate(pages[1:]):
            pages[index].next_page_token = token = f"{len(self.requests)}/{index}"
            self._pages[token] = page
        return pages[0]

    def _select(self, request, metric, terms):
        aggregation = ListTimeSeriesRequest.wrap(request).aggregation
        start, end, now = request.interval.start_time.seconds, request.interval.end_time.seconds, self.now()
        period, reducer = (
            request.aggregation.alignment_period.seconds,
            aggregation.cross_series_reducer.name[7:],
        )
        align, kept = _COMBINE[aggregation.per_series_aligner.name[6:]], set(aggregation.group_by_fields)
        groups = defaultdict(lambda: defaultdict(list))
        for stored in self.series:
            if (stored.metric, f"projects/{stored.project}") != (metric, request.name):
                continue
            if not all(stored.labels.get(key) in values for key, values in terms.items()):
                continue
            buckets = defaultdict(list)
            for moment, value in stored.points.items():
                if start < moment <= min(end, now - stored.delay):
                    buckets[end - math.floor((end - moment) / period) * period].append(value)
            labels = tuple(
                (key, value)
                for key, value in stored.labels.items()
                if (key in kept if reducer != "NONE" else not key.startswith("metadata."))
            )
            for moment, values in buckets.items():
                groups[labels][moment].append(align(values))
        reduce = _COMBINE.get(reducer, sum)
        return [
            (labels, [(moment, reduce(points[moment])) for moment in sorted(points, reverse=True)])
            for labels, points in groups.items()
        ]

    def _paged(self, groups, whole):
        pages, room = [ListTimeSeriesResponse.pb()()], self.page_points
        for labels, points in groups:
            series = None
            for moment, value in points:
                if not room:
                    pages.append(ListTimeSeriesResponse.pb()())
                    series, room = None, self.page_points
                if series is None:
                    series = _labelled(pages[-1].time_series.add(), labels)
                point = series.points.add()
                point.interval.end_time.seconds = moment
                setattr(point.value, "int64_value" if whole else "double_value", value)
                room -= 1
        return pages


def _labelled(series, labels):
    for key, value in labels:
        if key != "resource.type":
            part, kind, name = key.split(".")
            getattr(getattr(series, part), kind)[name] = value
    return series


@contextlib.contextmanager
def cloud_monitoring(**settings):
    google = CloudMonitoring(**settings)
    method = grpc.unary_unary_rpc_method_handler(
        google.list_time_series,
        ListTimeSeriesRequest.pb().FromString,
        ListTimeSeriesResponse.pb().SerializeToString,
    )
    service = grpc.method_handlers_generic_handler(
        "google.monitoring.v3.MetricService", {"ListTimeSeries": method}
    )
    server = grpc.server(ThreadPoolExecutor(2), [service])
    google.endpoint = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield google
    finally:
        server.stop(0).wait()
