"""cgroup v1's freezer tree, the only one that has Slurm's jobs when `jobacct_gather/cgroup` is off."""

import os
import re

from wattledger.host import Host
from wattledger.jobs import procfs
from wattledger.jobs.cgroups import Hierarchy


class Freezer(Hierarchy):
    """This tree has no CPU counters, so the times of a job's processes are added up instead."""

    parents_keep_time = False  # The sum falls when a step ends.

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._cpuacct = self.root
        self.root, self.controller, self._spare_descriptors = str(host.cgroupfs / "freezer"), "freezer", 0

    def may_hold_jobs(self, path: str) -> bool:
        found = re.fullmatch(r"(/slurm[^/]*)(/uid_\d+)?", path)
        if found and found[2]:
            return not os.path.isdir(self._cpuacct + found[1])  # Otherwise cpuacct counts these jobs.
        return found is not None

    def cpu_us(self, path: str, counter_fd: int | None) -> int | None:
        if "/job_" not in path:
            return 0
        stats = (procfs.stat(self.host.procfs, pid) for pid in self.pids(path))
        return sum(stat.own_us + stat.reaped_us for stat in stats if stat)
