"""systemd: each service and scope is a job, and so is all that one logged-in user runs."""

import re

from msgspec.structs import replace

from wattledger.jobs import procfs
from wattledger.jobs.job import Job
from wattledger.jobs.scheduler import Scheduler, Site
from wattledger.records import UNKNOWN, Health, JobName

_UNIT = re.compile(r"/(?P<slice>[^/]+)\.slice/(?P<unit>[^/]+\.(?:service|scope))$")
_USER = re.compile(r"/user\.slice/(?P<unit>user-(?P<uid>\d{1,10})\.slice)$")
_STOCK_SLICE = re.compile(r"(system|machine|user|kubelet|runtime|podruntime)(-.*)?")
# Their time is that of other jobs, or of what starts those jobs.
_LAUNCHER = re.compile(r"slurmd\.service|.*slurmstepd\.scope|(libpod|crio)-conmon-.*")
_ROOTLESS = re.compile(r"(/user@\d+\.service(/(user|machine|app)[^/]*\.slice){0,2}(/[^/]+\.service)?)?")
_RUNTIMES = ("containerd.service", "k3s.service", "k3s-agent.service")
_ITSELF = re.compile("")
_SETTLE_SECONDS = 0.2


def _unescape(name: str) -> str:
    raw = name.encode(errors="replace")
    return re.sub(rb"\\x([0-9a-f]{2})", lambda code: bytes([int(code[1], 16)]), raw).decode(errors="replace")


class Systemd(Scheduler):
    source = "systemd"

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._unaccounted = any(site.host.cgroupfs.glob("systemd/*.slice/*.service"))

    def match(self, path: str, inode: int, outer: Job | None) -> Job | None:
        found = None if outer else _USER.search(path) or _UNIT.search(path)
        if not found or _LAUNCHER.fullmatch(unit := found["unit"]):
            return None
        name = JobName(self.source, f"{self.site.node_name}/{unit}", _unescape(unit))
        job = Job(self.key(inode), name)
        if found.re is _USER:
            job.ident, job.nests = found["uid"], _ROOTLESS
        else:
            team = UNKNOWN if _STOCK_SLICE.fullmatch(found["slice"]) else _unescape(found["slice"])
            job.name = replace(name, team=team)
            job.nests = _ITSELF if unit in _RUNTIMES else None
        return job

    def first_delay_seconds(self, job: Job) -> float:
        # A unit's first process starts as root, and only then becomes its user.
        return 0 if job.ident or job.born < 0 else _SETTLE_SECONDS

    def look_up(self, job: Job) -> bool:
        pid = next(self.site.hierarchy.pids(job.path), 0)
        uid = int(job.ident) if job.ident else procfs.uid(self.site.host.procfs, pid)
        job.name = replace(job.name, user=procfs.user_name(uid))
        job.named = True
        return True

    def health(self) -> Health:
        if self.seen:
            return Health(self.source, "up", "services, scopes and user slices")
        if self._unaccounted:
            return Health(
                self.source,
                "down",
                "units have no CPU accounting, so their energy goes to _system",
                "set DefaultCPUAccounting=yes in /etc/systemd/system.conf and run `systemctl daemon-reexec`",
            )
        return Health(self.source, "absent", "no units")
