"""A node's cgroups, processes and Slurm client as plain files, and a tracker that adds up what it is told."""

import os
import shutil
from collections import Counter

import msgspec

from tests.support.machine import Machine, set_number, write
from tests.support.programs import wait_for
from wattledger.config.jobs import JobsConfig
from wattledger.jobs import JobTracker


class Tracking:
    def __init__(self, host, marks=None, **config):
        config.setdefault("slurm", {"bin_dir": "/nonexistent"})
        self.tracker = JobTracker(host, msgspec.convert(config, JobsConfig), "node1", marks)
        self.cpu_us = Counter()
        self.latest = {}
        self.first = self.tick()

    def tick(self):
        """This tick's jobs, by id."""
        uses = self.tracker.sample()
        for use in uses:
            self.cpu_us[use.key] += use.cpu_us
            self.latest[use.key] = use
        return {use.name.job_id: use for use in uses}

    def named(self, count=1):
        """Ticks until that many jobs have had their names, and returns them."""

        def done():
            self.tick()
            uses = [use for use in self.latest.values() if use.named]
            return uses if len(uses) >= count else None

        return wait_for(done, every=0.005)

    def total_us(self, **labels):
        names = {key: msgspec.structs.asdict(use.name) for key, use in self.latest.items()}
        return sum(cpu_us for key, cpu_us in self.cpu_us.items() if labels.items() <= names[key].items())

    def health(self, source):
        return next(health for health in self.tracker.health() if health.source == source)


class FakeNode:
    """Counters behave as the kernel's do: a parent has all of its children's time, and keeps it."""

    def __init__(self, directory, version=2):
        self.machine = Machine(directory)
        self.host, self.clock, self.version = self.machine.host, self.machine.clock, version
        self.root = self.host.cgroupfs / ("cpuacct" if version == 1 else "")
        self.trackings = []
        self._directory = directory
        self._totals = Counter()
        write(self.machine.sysfs / "devices/system/cpu", online="0-7")
        write(self.root)
        self.burn("", 0)

    def track(self, marks=None, **config):
        self.trackings.append(Tracking(self.host, marks, **config))
        return self.trackings[-1]

    def add(self, path, cpu_us=0, **files):
        """Each directory appears with its files in it, as a cgroup does."""
        parent = path.rpartition("/")[0]
        if not (self.root / parent.lstrip("/")).exists():
            self.add(parent)
        staged = write(self._directory / "staged", **{k.replace("__", "."): v for k, v in files.items()})
        self._write(staged, 0)
        self._totals[path] = 0
        staged.rename(self.root / path.lstrip("/"))
        if cpu_us:
            self.burn(path, cpu_us)

    def burn(self, path, cpu_us):
        while True:
            self._totals[path] += cpu_us
            self._write(self.root / path.lstrip("/"), self._totals[path])
            if not path:
                return
            path = path.rpartition("/")[0]

    def remove(self, path):
        """It is moved, so that its inode is not used again. A held counter fails, as the kernel's does."""
        grave = self._directory / f"removed{len(os.listdir(self._directory))}"
        for counter in (self.root / path.lstrip("/")).rglob("cpu*"):
            counter.write_text("")
        (self.root / path.lstrip("/")).rename(grave)

    def process(self, pid, cgroup="/", command="sleep", parent=1, uid=0, own=0, reaped=0, started=None):
        """Times are in hundredths of a second. Returns a function that changes the process."""
        started = round(self.clock.seconds * 100) if started is None else started
        fields = ["S", parent, *[0] * 9, own, 0, reaped, 0, 0, 0, 1, 0, started, 0, 0]
        line = f"2:cpu,cpuacct:{cgroup}\n0::/" if self.version == 1 else f"0::{cgroup}"
        files = {"cgroup": line, "cmdline": command.replace(" ", "\0"), "comm": command.split()[0]}
        files |= {
            "status": f"Name:\tx\nUid:\t{uid}\t0\t0\t0",
            "stat": f"{pid} (a) b) {' '.join(map(str, fields))}",
        }
        staged, directory = write(self._directory / "staged", **files), self.host.procfs / str(pid)
        for file in staged.iterdir() if directory.exists() else ():
            file.replace(directory / file.name)
        if not directory.exists():
            staged.rename(directory)
        shutil.rmtree(staged, ignore_errors=True)
        state = {"cgroup": cgroup, "command": command, "parent": parent, "uid": uid, "started": started}
        return lambda **changes: self.process(pid, **state | {"own": own, "reaped": reaped} | changes)

    def exit(self, pid):
        (self.host.procfs / str(pid)).rename(self._directory / f"exited{len(os.listdir(self._directory))}")

    def _write(self, directory, cpu_us):
        if self.version == 1:
            set_number(directory / "cpuacct.usage", cpu_us * 1000)
        else:
            descriptor = os.open(directory / "cpu.stat", os.O_WRONLY | os.O_CREAT, 0o644)
            os.write(descriptor, f"usage_usec {cpu_us:020}\nuser_usec 1\n".encode())
            os.close(descriptor)
