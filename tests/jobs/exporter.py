"""The real `wattledger node` in a test bed, on meters that make joules easy to check."""

import contextlib
import os
import time

import pytest
import requests
import yaml

from tests.support.machine import Machine, repeating, write
from tests.support.nvml import StandInNvml
from tests.support.programs import free_port, running, wait_for
from tests.support.scrape import scrape
from wattledger.host import Host

JOB = "wattledger_job_energy_joules_total"
CPUS = os.cpu_count()
CPU_IDLE_WATTS, GPU_IDLE_WATTS = 20, 50
JOULES_PER_CPU_SECOND = 10
SPIN = "while :; do :; done"


class Exporter:
    def __init__(self, url, call, gpus):
        self.url, self.gpus, self._call = url, gpus, call

    def scrape(self):
        return self._call(scrape, self.url)

    def page(self):
        return self._call(requests.get, self.url, timeout=30).text

    def jobs(self, count=1, **labels):
        """Wait until that many jobs have these labels, and return all of their labels by id."""

        def found():
            jobs = {sample.labels["job_id"]: sample.labels for sample in self.scrape().select(JOB, **labels)}
            return jobs if len(jobs) >= count else None

        return wait_for(found, 120, every=0.25)

    def after(self, ticks):
        """A scrape, once the books have moved that many times."""
        latest = self.scrape()
        for _ in range(ticks):
            before = latest.counters()
            latest = wait_for(
                lambda before=before: (new := self.scrape()).counters() != before and new, every=0.2
            )
        return latest

    def growth(self, ticks):
        """A function from labels to the joules that those jobs gained over some ticks."""
        before, after = self.after(2), self.after(ticks)
        return lambda name=JOB, **labels: after.total(name, **labels) - before.total(name, **labels)

    def cpu_seconds(self, **labels):
        """The CPU time that each job was charged for, by id."""
        samples = self.after(2).select(JOB, component="cpu", share="active", **labels)
        seconds = dict.fromkeys((sample.labels["job_id"] for sample in samples), 0)
        for sample in samples:
            seconds[sample.labels["job_id"]] += sample.value / JOULES_PER_CPU_SECOND
        return seconds

    def assert_balanced(self):
        def imbalance():
            books = self.scrape()
            device = "wattledger_device_energy_joules_total"
            return sum(
                abs(books.total(device, component=c) - books.total(JOB, component=c)) for c in ("cpu", "gpu")
            )

        # A job whose name is still being looked up is in the books, but not yet in a scrape.
        wait_for(lambda: imbalance() < 1e-6, every=0.25)

    def is_up(self, source):
        return self.scrape().total("wattledger_source_up", source=source) == 1


def rightly_charged(charged_seconds, true_seconds):
    """The part of the true time that was charged, less what any job was overcharged."""
    wrong = sum(abs(charged_seconds.get(job, 0) - seconds) for job, seconds in true_seconds.items())
    return 1 - wrong / sum(true_seconds.values())


def assert_ratio(charged, true):
    print(f"charged {charged[0] / charged[1]:.4f} : 1, for a true {true[0] / true[1]:.4f} : 1")
    assert charged[0] / charged[1] == pytest.approx(true[0] / true[1], rel=0.03)


@contextlib.contextmanager
def _following_the_load(zone):
    """The package draws its baseline, and a fixed amount for each second of work on this machine."""

    def true_joules():
        busy_seconds = sum(Host().cpu_busy_us().values()) / 1e6
        return CPU_IDLE_WATTS * time.monotonic() + JOULES_PER_CPU_SECOND * busy_seconds

    start = true_joules()
    with repeating(lambda: zone.add_joules(true_joules() - start - zone.true_uj / 1e6), 0.005):
        yield


@contextlib.contextmanager
def exporter(directory, bed=None, flags=("--interval=1",), minors=(), wrapper=(), **jobs):
    """One GPU for each of `minors`, in NVML's order, and drawing its baseline."""
    machine = Machine(directory / "machine", sockets=1, threads=CPUS)
    write(machine.sysfs / "devices/system/cpu", online=f"0-{CPUS - 1}")
    nvml = StandInNvml(directory)
    gpus = [nvml.add_gpu(GPU_IDLE_WATTS, minor=minor) for minor in minors]
    config = {"idle": {"cpu_watts": CPU_IDLE_WATTS, "gpu_watts": GPU_IDLE_WATTS}, "jobs": jobs}
    (directory / "config.yml").write_text(yaml.safe_dump(config))
    address, log = f"127.0.0.1:{free_port()}", directory / "node.log"
    command = [*wrapper, "wattledger", "node", "--node-name=node1", f"--web.listen-address={address}", *flags]
    command += [f"--config.file={directory}/config.yml", f"--state-dir={directory}/state"]
    command += [f"--path.sysfs={machine.sysfs}"]
    command += [] if any("cgroupfs" in flag for flag in flags) else ["--path.cgroupfs=/sys/fs/cgroup"]
    start, env = (bed.running, nvml.env) if bed else (running, os.environ | nvml.env)
    call = bed.call if bed else lambda function, *arguments, **keywords: function(*arguments, **keywords)
    with (
        _following_the_load(machine.add_zone("intel-rapl:0", "package-0")),
        start(*command, log=log, env=env),
    ):
        node = Exporter(f"http://{address}", call, gpus)
        wait_for(lambda: "Traceback" in log.read_text() or node.scrape().select(JOB))
        assert "Traceback" not in log.read_text()
        yield node
        node.assert_balanced()
    assert "Traceback" not in log.read_text()
