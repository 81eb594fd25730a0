"""Where the kernel keeps a cgroup's CPU time, processes and CPUs, in versions 1 and 2."""

import contextlib
import itertools
import os
import resource
from collections.abc import Iterable, Iterator
from functools import cached_property

from wattledger.host import Host, parse_cpu_list
from wattledger.jobs import procfs

MAX_DEPTH = 12
MAX_DIRECTORIES = 256
MAX_THREADS = 4096


class Hierarchy:
    """Reads the cgroup tree that counts CPU time. A hybrid host's trees overlap, so only cpuacct is read."""

    parents_keep_time = True

    def __init__(self, host: Host) -> None:
        self.host = host
        top = host.cgroupfs
        v1 = [path for path in (top / "cpuacct", top / "cpu,cpuacct", top / "cpuacct,cpu") if path.is_dir()]
        v1 += [top] if (top / "cpuacct.usage").exists() else []
        self.version = 1 if v1 else 2
        v2 = top / "unified" if (top / "unified").is_dir() else top
        self.root = str(v1[0] if v1 else v2)
        self.controller = "cpuacct" if v1 else ""
        self._counter = "/cpuacct.usage" if v1 else "/cpu.stat"
        self._threads = "tasks" if v1 else "cgroup.threads"
        # The other half is left for sockets and the store.
        self._spare_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2

    def may_hold_jobs(self, path: str) -> bool:
        return path.count("/") < MAX_DEPTH

    def open_counter(self, path: str) -> int | None:
        """Open a descriptor that makes `cpu_us` several times cheaper. Return None if none can be spared."""
        if self._spare_descriptors > 0:
            with contextlib.suppress(OSError):
                counter_fd = os.open(self.root + path + self._counter, os.O_RDONLY)
                self._spare_descriptors -= 1
                return counter_fd
        return None

    def close_counter(self, counter_fd: int) -> None:
        os.close(counter_fd)
        self._spare_descriptors += 1

    def cpu_us(self, path: str, counter_fd: int | None) -> int | None:
        """Read the CPU time of a cgroup and its descendants, or None once it is gone."""
        try:
            if counter_fd is not None:
                data = os.pread(counter_fd, 512, 0)
            else:
                with open(self.root + path + self._counter, "rb", buffering=0) as file:
                    data = file.read(512)
            if self.version == 1:
                return int(data) // 1000
            return int(data.partition(b"usage_usec ")[2].partition(b"\n")[0])
        except (OSError, ValueError):
            return None

    def path_of(self, pid: int) -> str:
        for line in procfs.read(f"{self.host.procfs}/{pid}/cgroup").split("\n"):
            controllers, _, path = line.partition(":")[2].partition(":")
            if self.controller in controllers.split(","):
                return path.removesuffix(" (deleted)")
        return ""

    def pids(self, path: str, file: str = "cgroup.procs") -> Iterator[int]:
        for directory, _, _ in itertools.islice(os.walk(self.root + path), MAX_DIRECTORIES):
            # A process outside our PID namespace is listed as 0.
            yield from filter(None, map(int, procfs.read(f"{directory}/{file}").split()))

    def setting(self, path: str, file: str) -> str:
        """Read a file such as `cpu.shares`. In version 1, each controller has a tree of its own."""
        tree = self.root if self.version == 2 else f"{self.host.cgroupfs}/{file.partition('.')[0]}"
        return procfs.read(f"{tree}{path}/{file}").strip()

    def cpuset(self, path: str) -> frozenset[int]:
        effective = "cpuset.cpus.effective" if self.version == 2 else "cpuset.effective_cpus"
        return parse_cpu_list(self.setting(path, effective) or self.setting(path, "cpuset.cpus"))

    def subgroups(self, path: str) -> list[str]:
        _, names, _ = next(os.walk(self.root + path), ("", [], []))
        return [f"{path}/{name}" for name in names[:MAX_DIRECTORIES]]

    @cached_property
    def online(self) -> frozenset[int]:
        return parse_cpu_list(procfs.read(f"{self.host.sysfs}/devices/system/cpu/online"))

    def pinned_cpus(self, path: str) -> frozenset[int]:
        """Return the CPUs to which a cpuset or affinity confines a job; none if it may run anywhere."""
        if (own := self.cpuset(path)) and own != self.online:
            return own
        return self.affinity(self.pids(path, self._threads))

    def affinity(self, threads: Iterable[int]) -> frozenset[int]:
        """Return the CPUs that these threads are bound to. OpenMP binds each thread, not the process."""
        allowed: set[int] = set()
        for count, thread in enumerate(threads):
            with contextlib.suppress(OSError):
                allowed |= os.sched_getaffinity(thread)
            if allowed >= self.online or count == MAX_THREADS:
                return frozenset()
        return frozenset(allowed)
