"""Kubernetes: each pod is counted, and named after what owns it."""

import math
import os
import re
import threading
import time
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from wattledger.jobs.job import Job
from wattledger.jobs.kubernetes.devices import pod_gpus
from wattledger.jobs.kubernetes.owners import Metadata, job_name
from wattledger.jobs.scheduler import Scheduler, Site
from wattledger.records import Health, JobName

if TYPE_CHECKING:
    from wattledger.jobs.kubernetes.watch import PodWatch

# The last form is a container whose runtime has another cgroup driver than the kubelet.
_POD = re.compile(
    r"kubepods(?:/burstable|/besteffort|-burstable|-besteffort)?[-/]pod"
    r"(?P<uid>[0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})(?:\.slice(?::[^/]+)?)?$"
)
KEEP_DELETED_SECONDS = 60


class Kubernetes(Scheduler):
    source = "kubernetes"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._config = config = site.config.kubernetes
        self._lock = threading.Lock()
        self._jobs: WeakValueDictionary[str, Job] = WeakValueDictionary()
        self._pods: dict[str, tuple[JobName, tuple[str, str]]] = {}
        self._deleted: dict[str, float] = {}
        self._gpus: dict[tuple[str, str], tuple[str, ...]] = {}
        self._devices_fault = ""
        in_cluster = os.environ.get("KUBERNETES_SERVICE_HOST") and os.path.exists(config.token_file)
        self._has_api = bool(config.api_url or in_cluster)
        self._watch: PodWatch | None = None
        self._lists = 0

    def match(self, path: str, inode: int, outer: Job | None) -> Job | None:
        found = _POD.search(path)
        if not found or "/user.slice/" in path:
            return None
        uid = found["uid"].replace("_", "-")
        job = Job(self.key(uid), JobName(self.source, uid, uid), uid, exclusive=True)
        with self._lock:
            known = self._jobs.get(uid)
            self._jobs[uid] = job = known if known and not known.forgotten else job
        return job

    def look_up(self, job: Job) -> bool:
        if self._has_api and not self._watch:
            # Only now: a node with no pods neither loads TLS nor contacts anything.
            from wattledger.jobs.kubernetes.watch import PodWatch

            self._watch = PodWatch(self.site.node_name, self._config, self._listed, self._changed)
            threading.Thread(
                target=self._watch.run, args=[self.site.closed], name="pods", daemon=True
            ).start()
        with self._lock:
            name, pod = self._pods.get(job.ident) or (None, None)
            if name:
                job.name, job.named = name, True
        if not pod and (logged := self._from_logs(job.ident)):
            pod = (logged.namespace, logged.name)
            with self._lock:
                if not job.named:
                    job.name, job.named = job_name(logged, self._config), not self._watch
        if not pod and not self._watch and not os.access(self._config.pod_logs_dir, os.R_OK):
            job.named = True
            return True
        return pod is not None and (job.over or self._reserve_gpus(job, pod)) and job.named

    def inspect(self, job: Job) -> None:
        super().inspect(job)
        hierarchy, setting = self.site.hierarchy, self.site.hierarchy.setting
        # The kubelet pins a pod's containers, but neither the pod nor its sandbox.
        cpusets = set(map(hierarchy.cpuset, hierarchy.subgroups(job.path))) - {hierarchy.cpuset(job.path)}
        job.cpus = frozenset().union(*cpusets) or job.cpus
        # It also turns the pod's CPU request into its weight, so the spec is not needed.
        if (shares := setting(job.path, "cpu.shares")).isdecimal():
            job.reserved_cpus = round(int(shares) / 1024, 2)
        elif (weight := setting(job.path, "cpu.weight")).isdecimal() and int(weight) > 1:
            # A step of the weight is 26 millicores; take the middle of it.
            job.reserved_cpus = round((2 + (int(weight) - 0.5) * 262142 / 9999) / 1024, 2)

    def health(self) -> Health:
        if self._watch and self._watch.fault:
            remedy = "let the service account list and watch pods; outside a pod, check jobs.kubernetes"
            detail = f"new pods get no owner, as the API server fails: {self._watch.fault}"
            return Health(self.source, "down", detail, remedy)
        if not self.seen:
            return Health(self.source, "absent", "no pods")
        if not self._has_api:
            remedy = "use the Helm chart, or set jobs.kubernetes.api_url, token_file and ca_file"
            return Health(self.source, "down", "pods do not roll up to their owners: no API server", remedy)
        if self._lists and not self._pods:
            detail = f"the API server lists no pods on node {self.site.node_name}"
            return Health(self.source, "down", detail, "set --node-name to the name in `kubectl get nodes`")
        if self._devices_fault:
            remedy = f"mount the directory of {self._config.pod_resources_socket}, and run as uid 0"
            return Health(self.source, "down", f"GPU reservations are unknown: {self._devices_fault}", remedy)
        return Health(self.source, "up", "pods named by the API server")

    def _from_logs(self, uid: str) -> Metadata | None:
        try:
            entries = [entry.split("_") for entry in os.listdir(self._config.pod_logs_dir)]
        except OSError:
            return None
        return next((Metadata(e[1], e[0], uid) for e in entries if len(e) == 3 and e[2] == uid), None)

    def _reserve_gpus(self, job: Job, pod: tuple[str, str]) -> bool:
        path = self._config.pod_resources_socket
        try:
            # One reply serves the pods that were here before us. A new pod needs its own, since the kubelet
            # lists a pod before it gives it devices.
            if job.born > -math.inf or pod not in self._gpus:
                self._gpus = pod_gpus(path)
        except (OSError, ValueError) as error:
            # On a node with no GPU, nothing is lost.
            has_gpus = (self.site.host.procfs / "driver/nvidia").exists() or os.path.exists("/dev/kfd")
            self._devices_fault = f"{path}: {error}" if has_gpus or os.path.exists(path) else ""
            return not self._devices_fault
        job.gpus, self._devices_fault = self._gpus.get(pod, ()), ""
        return True

    def _listed(self, pods: list[Metadata]) -> None:
        for uid in self._pods.keys() - {pod.cgroup_uid for pod in pods}:
            self._deleted.setdefault(uid, time.monotonic())
        for pod in pods:
            self._changed(pod, exists=True)
        self._lists += 1

    def _changed(self, pod: Metadata, exists: bool) -> None:
        uid, name, now = pod.cgroup_uid, job_name(pod, self._config), time.monotonic()
        with self._lock:
            self._pods[uid] = (name, (pod.namespace, pod.name))
            if job := self._jobs.get(uid):
                job.name, job.named = name, True
            self._deleted.pop(uid, None)
            if not exists:
                self._deleted[uid] = now  # Its cgroup may yet have to be named.
            while (
                self._deleted and self._deleted[old := next(iter(self._deleted))] < now - KEEP_DELETED_SECONDS
            ):
                del self._deleted[old], self._pods[old]
