"""The real exporter on the cgroups (version 2) of a real systemd, and beside a real Podman."""

import os

import pytest

from tests.beds import bed
from tests.jobs.exporter import CPUS, SPIN, assert_ratio, exporter, rightly_charged
from tests.jobs.fakes import Tracking
from tests.support.programs import wait_for
from wattledger.host import Host

pytestmark = pytest.mark.root
OWN_USAGE = "head -1 /sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/cpu.stat"


@pytest.fixture(scope="module")
def systemd(tmp_path_factory):
    with bed("systemd", tmp_path_factory.mktemp("systemd")) as running:
        running.cgroupfs = running.path("/sys/fs/cgroup")
        running.flag = f"--path.cgroupfs={running.cgroupfs}"
        yield running


def run_units(systemd, script, units, at_once):
    """Run the script in each unit, with the unit's name as $1. Returns their true CPU seconds, by job id."""
    (systemd.work / "job.sh").write_text(f"exec 2>/dev/null; {script}; echo $1 $({OWN_USAGE})")
    command = ["systemd-run", "--quiet", "--pipe", "--unit=UNIT", "sh", systemd.work / "job.sh", "UNIT"]
    lines = systemd.run("xargs", f"-P{at_once}", "-IUNIT", *command, input="\n".join(units)).splitlines()
    return {f"node1/{unit}.service": int(usage) / 1e6 for unit, _, usage in map(str.split, lines)}


def test_units_have_their_names_users_and_slices(systemd, tmp_path):
    with exporter(tmp_path, flags=("--interval=1", systemd.flag)) as node:
        spin = ["timeout", "3", "sh", "-c", SPIN]
        systemd.run("systemd-run", "--unit=my\\x2djob@a", "--uid=nobody", "--slice=ml-vision", *spin)
        systemd.run("systemd-run", "--slice=user-65534", *spin)
        (unit,) = node.jobs(job_name="my-job@a.service").values()
        (user,) = node.jobs(job_name="user-65534.slice").values()
    assert (unit["scheduler"], unit["user"], unit["team"]) == ("systemd", "nobody", "ml-vision")
    assert user["user"] == "nobody"


def test_cpu_energy_follows_cpu_time_three_to_one(systemd, tmp_path):
    with exporter(tmp_path, flags=("--interval=1", systemd.flag)) as node:
        true = run_units(systemd, f'sh -c "ulimit -t ${{1#burn}}; {SPIN}"', ["burn12", "burn4"], 2)
        charged = node.cpu_seconds(scheduler="systemd")
    job_ids = ["node1/burn12.service", "node1/burn4.service"]
    assert_ratio([charged[job_id] for job_id in job_ids], [true[job_id] for job_id in job_ids])


def test_200_one_second_units_are_each_charged_at_the_default_interval(systemd, tmp_path):
    with exporter(tmp_path, flags=(systemd.flag,)) as node:
        true = run_units(systemd, f"timeout 1 sh -c '{SPIN}'", [f"short{n}" for n in range(200)], 8)
        part = rightly_charged(node.cpu_seconds(scheduler="systemd"), true)
    print(f"{part:.2%} of {sum(true.values()):.0f} CPU-seconds rightly charged")
    assert len(true) == 200 and part >= 0.95


@pytest.mark.skipif(CPUS < 2, reason="one CPU is all of them")
def test_a_unit_with_cpu_affinity_is_pinned(systemd):
    cpu = max(os.sched_getaffinity(0))
    systemd.run("systemd-run", "--unit=pinned", "--service-type=exec", f"-pCPUAffinity={cpu}", "sleep", "300")
    tracking = Tracking(Host(cgroupfs=systemd.cgroupfs))
    wait_for(lambda: tracking.tick()["node1/pinned.service"].cpus == {cpu})
    tracking.tracker.close()


def test_a_podman_container_has_its_name(tmp_path):
    with bed("podman", tmp_path) as podman, exporter(tmp_path, podman) as node:
        podman.run(
            "podman",
            "run",
            "--rm",
            "--name=convert",
            "localhost/base",
            "sh",
            "-c",
            f"timeout 1 sh -c '{SPIN}'; :",
        )
        assert len(node.jobs(scheduler="container", job_name="convert")) == 1
