"""What every scheduler has in common: a pattern for its cgroups, and look-ups that never hold up a tick."""

import heapq
import itertools
import logging
import random
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from wattledger.config.jobs import JobsConfig
from wattledger.host import Host
from wattledger.jobs.cgroups import Hierarchy
from wattledger.jobs.job import Job
from wattledger.records import Health

log = logging.getLogger(__name__)


def back_off(failures: int, first_seconds: float, most_seconds: float) -> float:
    """Doubles with each failure, and is scattered so that nodes do not retry in step."""
    return min(first_seconds * 2.0 ** min(failures, 20), most_seconds) * random.uniform(0.5, 1)


@dataclass(frozen=True)
class Site:
    host: Host
    config: JobsConfig
    node_name: str
    hierarchy: Hierarchy
    closed: threading.Event


class Lookups:
    """Calls `look_up` on each job until it returns true, in a thread that lives while there is work."""

    def __init__(self, look_up: Callable[[Job], bool], closed: threading.Event) -> None:
        self._look_up = look_up
        self._closed = closed
        self._due: list[tuple[float, int, int, Job]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._running = False

    def add(self, job: Job, delay_seconds: float = 0, failures: int = 0) -> None:
        with self._changed:
            heapq.heappush(self._due, (time.monotonic() + delay_seconds, next(self._order), failures, job))
            self._changed.notify()
            if not self._running:
                threading.Thread(target=self._run, name="job look-ups", daemon=True).start()
                self._running = True

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._due or self._closed.is_set():
                    self._running = False
                    return
                if (seconds := self._due[0][0] - time.monotonic()) > 0:
                    self._changed.wait(seconds)
                    continue
                _, _, failures, job = heapq.heappop(self._due)
            try:
                if not job.forgotten and not self._look_up(job):
                    self.add(job, back_off(failures, 0.25, 30), failures + 1)
            except Exception:
                log.exception("cannot name job %r", job.key)
                job.named = True


class Scheduler:
    source: str

    def __init__(self, site: Site) -> None:
        self.site = site
        self.lookups = Lookups(self.look_up, site.closed)
        self.seen = False

    def match(self, path: str, inode: int, outer: Job | None) -> Job | None:
        """The job whose cgroup this is, if it is one of ours. `outer` is the job that it lies inside."""
        return None

    def first_delay_seconds(self, job: Job) -> float:
        return 0

    def look_up(self, job: Job) -> bool:
        """Fill in the name and the reservations; false to be asked again later. It may block."""
        raise NotImplementedError

    def inspect(self, job: Job) -> None:
        """Read where the job is pinned and what its cgroup reserves. Called now and then, in a tick."""
        job.cpus = self.site.hierarchy.pinned_cpus(job.path)

    def pids(self, job: Job) -> Iterable[int]:
        return self.site.hierarchy.pids(job.path)

    def probe(self) -> None:
        """Try what look-ups depend on, so that `health` can tell before there is a job. It may block."""

    def health(self) -> Health:
        raise NotImplementedError

    def key(self, ident: object) -> str:
        """Inodes and PIDs start again at each boot."""
        return f"{self.source}:{ident}:{self.site.host.boot_id[:8]}"
