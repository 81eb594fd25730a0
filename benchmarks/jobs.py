"""CPU time that following jobs costs, on real cgroups. Needs root.   python -m benchmarks.jobs"""

import contextlib
import os
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.common import print_table
from wattledger.config.jobs import JobsConfig, ProcessRule
from wattledger.host import Host
from wattledger.jobs import JobTracker

TREES = {"v1": Path("/sys/fs/cgroup/cpuacct"), "v2": Path("/sys/fs/cgroup/unified")}
SHORT_JOBS = 50


@contextlib.contextmanager
def tracking(tree, jobs, **config):
    root = tree / f"bench{os.getpid()}"
    try:
        for n in range(jobs):
            (root / f"bench.slice/{n}.service").mkdir(parents=True)
        with contextlib.closing(JobTracker(Host(cgroupfs=root), JobsConfig(**config), "n", None)) as tracker:
            tracker.settle(60)
            tracker.sample()
            yield root, tracker
    finally:
        subprocess.run(["find", root, "-depth", "-type", "d", "-delete"], check=True)


def tick_ms(tracker):
    time.sleep(0.05)  # Caches are cold in a real tick.
    started = time.thread_time()
    tracker.sample()
    tracker.health()
    return (time.thread_time() - started) * 1000


def background_ms(action):
    """What the tracker's own threads use meanwhile."""
    started = time.process_time() - time.thread_time()
    action()
    return (time.process_time() - time.thread_time() - started) * 1000


def churn(root):
    for n in range(SHORT_JOBS):
        (path := root / f"bench.slice/short{n}.service").mkdir()
        time.sleep(0.05)
        path.rmdir()
        time.sleep(0.05)


def main():
    trees = {name: tree for name, tree in TREES.items() if tree.exists()} or {"v2": Path("/sys/fs/cgroup")}
    rows = []
    for name, tree in trees.items():
        for jobs in (10, 100, 1000):
            with tracking(tree, jobs) as (root, tracker):
                tick = statistics.median(tick_ms(tracker) for _ in range(30))
                rows.append((name, jobs, tick, background_ms(lambda root=root: churn(root)) / SHORT_JOBS))
    print_table(("cgroups", "jobs", "CPU ms a tick", "CPU ms for a job that comes and goes"), rows)

    sleepers = [subprocess.Popen(["sleep", "100"]) for _ in range(1000)]
    try:
        with tracking(tree, 1, processes=(ProcessRule(command="^no such command"),)):
            time.sleep(20)  # New processes are looked at more often.
            rows = [(len(list(Path("/proc").glob("[0-9]*"))), background_ms(lambda: time.sleep(10)) / 10)]
        print_table(("processes", "CPU ms a second with a process rule"), rows)
    finally:
        for sleeper in sleepers:
            sleeper.kill()
            sleeper.wait()


if __name__ == "__main__":
    main()
