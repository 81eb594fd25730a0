"""Joins the cgroup tree, the schedulers and the process rules into one list of jobs a tick."""

import logging
import math
import os
import select
import threading
import time
import zlib
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from wattledger.config.jobs import JobsConfig
from wattledger.errors import UserError
from wattledger.host import Host
from wattledger.jobs import procfs
from wattledger.jobs.cgroups import Freezer, Hierarchy
from wattledger.jobs.containers import Containers
from wattledger.jobs.job import Job
from wattledger.jobs.kubernetes import Kubernetes
from wattledger.jobs.processes import Processes
from wattledger.jobs.scheduler import Scheduler, Site
from wattledger.jobs.slurm import IN_CONTAINER, Slurm
from wattledger.jobs.systemd import Systemd
from wattledger.jobs.tree import CgroupTree
from wattledger.records import NAME_WAIT_SECONDS, Health, JobName, JobUse
from wattledger.relabel import Relabeller

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
OWNER_SECONDS = 30
MAX_INSPECT_SECONDS = 600
MAX_DEBT_US = 1_000_000
REST_PER_WORK = 20
"""Users can make cgroups as fast as they like, so following them is held to a twentieth of a CPU."""
_MOUNT_REMEDY = "mount the host's /sys/fs/cgroup read-only, and name it with --path.cgroupfs"


class JobTracker:
    """Every method is thread-safe. Nothing here reads a meter, whatever happens to a cgroup."""

    def __init__(self, host: Host, config: JobsConfig, node_name: str, marks: dict[str, int] | None) -> None:
        self._site = site = Site(host, config, node_name, Hierarchy(host), threading.Event())
        self._labels = Relabeller(config)
        self._lock = threading.Lock()
        self._jobs: dict[str, Job] = {}
        self._owners: dict[int, tuple[Job, float]] = {}
        self._departed: dict[int, Job] = {}
        self._marks = marks or {}
        self._has_history = marks is not None
        self._slurm = Slurm(site)
        self._processes = Processes(site, self._cgroup_job, self._admit)
        # The first to match a cgroup has it, so the most general comes last.
        schedulers = (self._slurm, Kubernetes(site), Containers(site), Systemd(site), self._processes)
        self._schedulers = {scheduler.source: scheduler for scheduler in schedulers}
        self._slurm_may_nest = self._slurm.controller.installed()
        self._fault, self._fault_at = "", 0.0
        self._now = -math.inf
        self._sampled_at = now = host.clock.now().uptime
        self._trees = [CgroupTree(site.hierarchy, self._match, self._marks, now)]
        if site.hierarchy.version == 1 and (host.cgroupfs / "freezer").is_dir():
            self._trees.insert(0, CgroupTree(Freezer(host), self._match_frozen, self._marks, now))
        self._processes.resume(self._marks, now)
        self._wake = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._follower = threading.Thread(target=self._follow, name="cgroups", daemon=True)
        self._follower.start()

    def sample(self) -> list[JobUse]:
        """Every live job, and once more each that ended; one that ended unnamed stays up to 15 s longer."""
        with self._lock:
            now = self._tell_time()
            self._fault = self._fault if self._fault_at >= self._sampled_at else ""
            self._guarded(self._read_all, now)
            uses = [self._use(job, now) for job in self._jobs.values()]
            for use in uses:
                job = self._jobs[use.key]
                if not job.parts and (use.named or now - job.ended >= NAME_WAIT_SECONDS):
                    job.forgotten = True
                    del self._jobs[use.key]
            self._owners = {pid: known for pid, known in self._owners.items() if known[1] > self._sampled_at}
            self._departed = self._processes.take_departed()
            self._sampled_at, self._has_history = now, True
            return uses

    def marks(self) -> dict[str, int]:
        """The counters as of the last sample, for the next tracker of this boot to go on from."""
        return self._marks

    def owners(self, pids: Iterable[int]) -> dict[int, str]:
        """The key of each PID's job. One that has just exited is known if it was asked for or followed."""
        with self._lock:
            now, keys = self._tell_time(), {}
            for pid in pids:
                if member := self._processes.job_of(pid) or self._departed.get(pid):
                    self._owners[pid] = (member, now + OWNER_SECONDS)
                job, until = self._owners.get(pid, (None, 0))
                if (not job or not job.parts or until <= now) and (found := self._cgroup_job(pid)):
                    job = found
                    self._owners[pid] = (job, now + OWNER_SECONDS)
                if job:
                    keys[pid] = job.key
            return keys

    def ages(self, keys: Iterable[str]) -> dict[str, float]:
        """In seconds, where known. A job that was here before us is as old as its oldest process."""
        with self._lock:
            now, ages = self._tell_time(), {}
            for job in filter(None, map(self._jobs.get, keys)):
                began = job.born
                if began == -math.inf:
                    pids = self._scheduler_of(job).pids(job)
                    stats = filter(None, (procfs.stat(self._site.host.procfs, pid) for pid in pids))
                    began = min((stat.started_us / 1e6 for stat in stats), default=began)
                if began > -math.inf:
                    ages[job.key] = max(0, now - began)
            return ages

    def claim(self, pid: int, name: JobName) -> str:
        """Make a process and its descendants a job from now until it exits, and return its key.

        It keeps any team that it is in. Raises UserError if it is in a Slurm job or a pod, or is gone."""
        with self._lock:
            if self._site.closed.is_set():
                raise UserError("the exporter is stopping")
            job = self._processes.claim(pid, name, lambda job: self._shown(job).team, self._tell_time())
            os.eventfd_write(self._wake, 1)
            return job.key

    def release(self, pid: int) -> None:
        """End the job that a process claimed, although the process lives on."""
        with self._lock:
            self._processes.release(pid, self._tell_time())

    def settle(self, seconds: float) -> None:
        """Wait for the first look-ups, so that `health` and the names are worth showing once."""
        deadline = time.monotonic() + seconds
        probes = [threading.Thread(target=s.probe, daemon=True) for s in self._schedulers.values()]
        for probe in probes:
            probe.start()
        while time.monotonic() < deadline:
            down = {health.source for health in self.health() if health.state == "down"}
            with self._lock:
                awaited = {self._scheduler_of(job).source for job in self._jobs.values() if not job.named}
            if awaited <= down and not any(probe.is_alive() for probe in probes):
                return
            time.sleep(0.02)

    def health(self) -> list[Health]:
        return [self._cgroup_health(), *(scheduler.health() for scheduler in self._schedulers.values())]

    def close(self) -> None:
        if not self._site.closed.is_set():
            self._site.closed.set()
            os.eventfd_write(self._wake, 1)
            self._follower.join()
            with self._lock:
                for tree in self._trees:
                    tree.close()
                os.close(self._wake)

    def _tell_time(self) -> float:
        self._now = self._site.host.clock.now().uptime
        return self._now

    def _match(self, path: str, inode: int, outer: Job | None) -> Job | None:
        # The inode tells apart two runs with one path, and the path two jobs that got one inode in turn.
        inode += zlib.crc32(os.fsencode(path)) << 32
        for scheduler in self._schedulers.values():
            if job := scheduler.match(path, inode, outer):
                job.path = job.path or path
                if self._slurm_may_nest and not outer and scheduler.source in ("kubernetes", "container"):
                    job.nests = IN_CONTAINER
                return self._admit(job)
        return None

    def _admit(self, job: Job) -> Job:
        """The job of that key: this one, unless it is known already."""
        if job.key not in self._jobs:
            scheduler = self._scheduler_of(job)
            self._jobs[job.key], job.born, scheduler.seen = job, self._now, True
            scheduler.lookups.add(job, scheduler.first_delay_seconds(job))
        return self._jobs[job.key]

    def _match_frozen(self, path: str, inode: int, outer: Job | None) -> Job | None:
        # Each tree numbers its inodes from the start.
        return self._match(path, -inode, outer) if path.startswith("/slurm") else None

    def _scheduler_of(self, job: Job) -> Scheduler:
        return self._schedulers[job.key.partition(":")[0]]

    def _cgroup_job(self, pid: int) -> Job | None:
        return next(filter(None, (tree.job_of(pid) for tree in self._trees)), None)

    def _read_all(self, now: float) -> None:
        marks: dict[str, int] = {}
        for tree in self._trees:
            tree.read_all(now)
            marks |= tree.marks()
        self._processes.poll(now, force=True)
        self._marks = marks | self._processes.marks()
        for job in self._jobs.values():
            if job.inspect_at <= now and job.parts:
                # Pinning mostly happens as a job starts, so it is looked at ever more rarely.
                job.inspect_at = now + min(2 * (now - job.born), MAX_INSPECT_SECONDS)
                self._scheduler_of(job).inspect(job)

    def _use(self, job: Job, now: float) -> JobUse:
        named = job.named  # Before the name, which a look-up may be about to improve.
        cpu_us = max(job.pending_us, 0) if self._has_history else 0
        job.pending_us = max(min(job.pending_us, 0), -MAX_DEBT_US) if self._has_history else 0
        presence = 1.0
        if job.born > self._sampled_at or job.ended < now:
            seconds = min(job.ended, now) - max(job.born, self._sampled_at)
            presence = max(seconds, 0) / max(now - self._sampled_at, 1e-9)
        return JobUse(
            job.key,
            self._shown(job),
            named,
            cpu_us,
            job.cpus,
            job.reserved_cpus,
            job.gpus,
            presence,
            max(0, now - job.ended),
        )

    def _shown(self, job: Job) -> JobName:
        name = job.name
        if not job.shown or job.shown[0] is not name:
            mapped = self._labels.apply(name)
            job.shown = (name, replace(mapped, team=job.team) if job.team else mapped)
        return job.shown[1]

    def _follow(self) -> None:
        news = select.poll()
        for descriptor in (self._wake, *(tree.inotify.fd for tree in self._trees if tree.inotify.fd >= 0)):
            news.register(descriptor, select.POLLIN)
        while not self._site.closed.is_set():
            polling = self._processes.active or any(tree.young for tree in self._trees)
            if self._wake in dict(news.poll(POLL_SECONDS * 1000 if polling else None)):
                os.eventfd_read(self._wake)
            started = time.thread_time()
            with self._lock:
                self._guarded(self._catch_up, self._tell_time())
            self._site.closed.wait((time.thread_time() - started) * REST_PER_WORK)

    def _catch_up(self, now: float) -> None:
        for tree in self._trees:
            tree.follow(now)
        self._processes.poll(now, force=False)

    def _guarded(self, step: Callable[[float], None], now: float) -> None:
        try:
            step(now)
        except Exception as error:
            if not self._fault:
                log.exception("cannot follow jobs")
            self._fault, self._fault_at = repr(error), now

    def _cgroup_health(self) -> Health:
        hierarchy = self._site.hierarchy
        if self._fault:
            return Health("cgroups", "down", f"jobs are not followed: {self._fault}", "please report this")
        if not self._jobs and hierarchy.cpu_us("", None) is None and not any(hierarchy.subgroups("")):
            return Health("cgroups", "down", f"{hierarchy.root} is no cgroup tree", _MOUNT_REMEDY)
        if not self._jobs and os.path.exists(f"{hierarchy.root}/cgroup.type"):  # The real root has none.
            return Health("cgroups", "absent", "only a container's own cgroup can be seen", _MOUNT_REMEDY)
        if self._trees[-1].unwatched:
            remedy = "raise the sysctls fs.inotify.max_user_watches and fs.inotify.max_user_instances"
            return Health(
                "cgroups", "down", "jobs shorter than a tick are missed: inotify is refused", remedy
            )
        return Health("cgroups", "up", f"version {hierarchy.version}, at {hierarchy.root}")
