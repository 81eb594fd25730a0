"""Slurm: a job's cgroup gives its id, and the controller the rest."""

import contextlib
import math
import random
import re
import socket

from msgspec.structs import replace

from wattledger.host import parse_cpu_list
from wattledger.jobs import procfs
from wattledger.jobs.job import Job
from wattledger.jobs.scheduler import Lookups, Scheduler, Site
from wattledger.jobs.slurm.controller import Controller, ControllerError, Record
from wattledger.jobs.slurm.gres import gpu_aliases, read_gres_conf
from wattledger.records import Health, JobName

_V1 = re.compile(r"/slurm(?:_(?P<node>[^/]+))?/uid_(?P<uid>[0-9]{1,10})/job_(?P<id>[0-9]+)$")
_V2 = re.compile(
    r"/(?:(?P<node>[^/]+)_)?slurmstepd\.scope/(?:job_(?P<id>[0-9]+)|(?P<sluid>s[0-9A-HJKMNP-TV-Z]{13}))$"
)
_ROOT = re.compile(r"^/slurm(_[^/]+)?$|slurmstepd\.scope$")
_STEP_TITLE = re.compile(r"slurmstepd: \[([0-9]+)\.")
IN_CONTAINER = re.compile(r"(/[^/]*[0-9a-f]{64}[^/]*)?(/[^/]+\.slice)?(/[^/]*slurm[^/]*(/uid_\d+)?)?")
"""The way from a pod or a container to the jobs of a slurmd that runs in it."""
SAME_RUN_SECONDS = 60
"""Slurm holds a requeued job back for two minutes, so an id that returns sooner has the same allocation."""


class Slurm(Scheduler):
    source = "slurm"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.controller = Controller(site.config.slurm.bin_dir, site.closed)
        # A queue of its own, so that waiting for the controller holds up nothing that the node can tell.
        self._questions = Lookups(self._ask_controller, site.closed)
        self._answered: dict[str, Job] = {}
        self._hidden = False
        names = (site.node_name, socket.gethostname())
        self._node_names = {*names, *(name.partition(".")[0] for name in names)}

    def match(self, path: str, inode: int, outer: Job | None) -> Job | None:
        self.seen = self.seen or (not outer and _ROOT.search(path) is not None)
        found = _V1.search(path) or _V2.search(path)
        if not found or "/user.slice/" in path:
            return None
        if found["node"]:
            self._node_names = {found["node"]}
        ident = found["id"] or found["sluid"]
        return Job(self.key(inode), JobName(self.source, ident, ident), ident, exclusive=True)

    def look_up(self, job: Job) -> bool:
        """What the node knows: the owner, and the id behind a SLUID."""
        pids = list(self.site.hierarchy.pids(job.path))
        proc = self.site.host.procfs
        if not job.ident.isdecimal():
            # Any process can take such a title, but only slurmstepd is in a step's `slurm` directory.
            steps = self.site.hierarchy.subgroups(job.path)
            daemons = (pid for step in steps for pid in self.site.hierarchy.pids(f"{step}/slurm"))
            title = next(
                filter(None, (_STEP_TITLE.match(procfs.command(proc, pid)) for pid in daemons)), None
            )
            if not title:
                return False
            job.ident, job.name = title[1], replace(job.name, job_id=title[1], job_name=title[1])
        if self._recall(job):
            return True
        found = _V1.search(job.path)
        uid = (
            int(found["uid"]) if found else next(filter(None, (procfs.uid(proc, pid) for pid in pids)), None)
        )
        job.name = replace(job.name, user=procfs.user_name(uid))
        if self.controller.installed():
            # Exporters are often restarted together, and then each asks about all of its node's jobs.
            spread_seconds = self.site.config.slurm.spread_seconds * (4 if job.born == -math.inf else 1)
            self._questions.add(job, random.uniform(0, spread_seconds))
        elif uid is None and job.born > -math.inf and self.site.host.clock.now().uptime < job.born + 2:
            return False  # Its first task has yet to start.
        else:
            job.named = True
        return True

    def _recall(self, job: Job) -> bool:
        """Unless Slurm contains jobs from their start, a job's cgroup comes and goes with each step."""
        earlier = self._answered.get(job.ident)
        if not earlier or job.born - earlier.ended > SAME_RUN_SECONDS:
            return False
        job.name, job.gpus, job.reserved_cpus = earlier.name, earlier.gpus, earlier.reserved_cpus
        self._answered[job.ident], job.named = job, True
        return True

    def _remember(self, job: Job) -> None:
        oldest = self.site.host.clock.now().uptime - SAME_RUN_SECONDS
        recent = {ident: other for ident, other in self._answered.copy().items() if other.ended >= oldest}
        self._answered = recent | {job.ident: job}

    def _ask_controller(self, job: Job) -> bool:
        if self._recall(job):
            return True
        try:
            if record := self.controller.record(job.ident):
                job.name = JobName(self.source, record.shown_id, record.name, record.account, record.user)
                job.named = True
                self._reserve(job, record)
                self._remember(job)
        except ControllerError:
            return False
        if record or not job.over:
            self._hidden = not record
        job.named = True
        return True

    def _reserve(self, job: Job, record: Record) -> None:
        job.reserved_cpus = record.cpus / max(record.nodes, 1)
        worth_asking = record.has_gpus or record.nodes > 1
        if worth_asking and (share := self.controller.share(job.ident, record.name, self._node_names)):
            gres_conf = read_gres_conf(self.site.config.slurm.gres_file)
            has_mig = any(self.site.host.procfs.glob("driver/nvidia/capabilities/gpu*/mig/gi*"))
            job.gpus = gpu_aliases(gres_conf, self._node_names, share.gpu_indices, has_mig)
            job.reserved_cpus = share.cpus

    def inspect(self, job: Job) -> None:
        super().inspect(job)
        cpuset = parse_cpu_list(self.site.hierarchy.setting(job.path, "cpuset.cpus"))
        if not job.reserved_cpus or not self.controller.installed():
            job.reserved_cpus = len(cpuset)

    def probe(self) -> None:
        if self.seen and self.controller.installed():
            with contextlib.suppress(ControllerError):
                self.controller.record("1")

    def health(self) -> Health:
        if not self.seen:
            return Health(
                self.source, "absent", "no Slurm cgroups (they need ProctrackType=proctrack/cgroup)"
            )
        if not self.controller.installed():
            fault = "squeue is not on PATH"
            remedy = (
                "install Slurm's client, or set jobs.slurm.bin_dir to the directory of squeue and scontrol"
            )
        elif fault := self.controller.fault:
            remedy = "make `squeue` work for wattledger's user: it needs slurm.conf, MUNGE and slurmctld"
        elif self._hidden:
            fault = "squeue does not list them"
            remedy = "with PrivateData=jobs, run wattledger as root or as a Slurm operator"
        else:
            return Health(self.source, "up", "jobs named by squeue")
        return Health(self.source, "down", f"new jobs are shown by id, with no team: {fault}", remedy)
