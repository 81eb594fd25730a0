"""Which directories are jobs, and whose."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.jobs.fakes import FakeNode
from tests.support.machine import write
from wattledger.jobs.tree import MAX_NESTED_CGROUPS

UID = "1b2c3d4e-0000-4000-8000-00000000abcd"
U_ID = UID.replace("-", "_")
STATIC = "0123456789abcdef" * 2
ID = "c0ffee12" * 8
CONTAINER = f"node1/{ID[:12]}"
USER = "/user.slice/user-1000.slice"
MANAGER = f"{USER}/user@1000.service"
KIND = "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort"

LAYOUTS = [
    (1, "/slurm/uid_1000/job_7/step_0/task_0", "slurm", "7"),
    (1, "/slurm_gpu-01/uid_0/job_7/step_batch", "slurm", "7"),
    (2, "/system.slice/slurmstepd.scope/job_7/step_0/user/task_0", "slurm", "7"),
    (2, "/system.slice/gpu_01_slurmstepd.scope/job_7/step_extern/slurm", "slurm", "7"),
    (2, "/hpc.slice/slurmstepd.scope/job_7/step_0", "slurm", "7"),
    (2, "/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user", "slurm", "sEKNKTV3WPV500"),
    (1, f"/kubepods/burstable/pod{UID}/{ID}", "kubernetes", UID),
    (1, f"/kubepods/besteffort/pod{STATIC}/{ID}", "kubernetes", STATIC),
    (2, f"/kubepods/pod{UID}/{ID}", "kubernetes", UID),
    (2, f"/kubepods.slice/kubepods-pod{U_ID}.slice/docker-{ID}.scope", "kubernetes", UID),
    (
        2,
        f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{U_ID}.slice/crio-{ID}.scope",
        "kubernetes",
        UID,
    ),
    (2, f"{KIND}-pod{U_ID}.slice/cri-containerd-{ID}.scope", "kubernetes", UID),
    (
        2,
        f"/system.slice/containerd.service/kubepods-besteffort-pod{U_ID}.slice:cri-containerd:{ID}",
        "kubernetes",
        UID,
    ),
    (1, f"/docker/{ID}", "container", CONTAINER),
    (2, f"/system.slice/docker-{ID}.scope", "container", CONTAINER),
    (1, f"/libpod_parent/libpod-{ID}", "container", CONTAINER),
    (2, f"/machine.slice/libpod-{ID}.scope/container", "container", CONTAINER),
    (2, f"{MANAGER}/user.slice/libpod-{ID}.scope/container", "container", CONTAINER),
    (2, f"{MANAGER}/app.slice/web.service/libpod-payload-{ID}", "container", CONTAINER),
    (1, "/system.slice/dbus.service", "systemd", "node1/dbus.service"),
    (2, "/system.slice/system-job\\x2da.slice/job-a@x.service", "systemd", "node1/job-a@x.service"),
    (2, "/my.slice/my-team.slice/run-r1.scope", "systemd", "node1/run-r1.scope"),
    (2, f"{USER}/session-3.scope", "systemd", "node1/user-1000.slice"),
    # Users can make any directory below their own manager.
    (2, f"{MANAGER}/app.slice/slurmstepd.scope/job_7", "systemd", "node1/user-1000.slice"),
    (2, f"{MANAGER}/user.slice/kubepods-pod{U_ID}.slice", "systemd", "node1/user-1000.slice"),
    (2, f"{MANAGER}/app.slice/dbus.service", "systemd", "node1/user-1000.slice"),
]


@pytest.mark.parametrize(("node", "path", "scheduler", "job_id"), LAYOUTS, indirect=["node"])
def test_a_cgroup_is_charged_to_its_job_alone(node, path, scheduler, job_id):
    node.add(path, 9_000_000)
    node.process(50, path)
    tracking = node.track()
    assert not any(use.cpu_us for use in tracking.first.values())

    node.burn(path, 1_500_000)
    busy = [use for use in tracking.tick().values() if use.cpu_us]

    assert [(use.name.scheduler, use.name.job_id, use.cpu_us) for use in busy] == [
        (scheduler, job_id, 1_500_000)
    ]
    assert tracking.tracker.owners([50, 51]) == {50: busy[0].key}


@pytest.mark.parametrize(
    "path",
    [
        "/init.scope",
        "/dev-mqueue.mount",
        "/system.slice/boot.mount",
        "/system.slice/slurmd.service",
        "/system.slice/slurmstepd.scope/system",
        f"/machine.slice/libpod-conmon-{ID}.scope",
        "/kubepods/burstable",
    ],
)
def test_what_is_no_job_is_left_to_the_system(node, path):
    node.add(path, 1000)
    assert node.track().first == {}


def test_a_slurm_job_in_a_pod_is_taken_out_of_the_pod(node, tmp_path):
    write(tmp_path / "bin", squeue="#!/bin/sh").joinpath("squeue").chmod(0o755)
    container = f"/kubepods/pod{UID}/{ID}"
    node.add(f"{container}/system.slice/slurmstepd.scope/job_7")
    tracking = node.track(slurm={"bin_dir": str(tmp_path / "bin")})
    node.burn(container, 100)
    node.burn(f"{container}/system.slice/slurmstepd.scope/job_7", 900)
    assert {job_id: use.cpu_us for job_id, use in tracking.tick().items()} == {UID: 100, "7": 900}


@pytest.mark.parametrize("node", [1], indirect=True)
def test_a_hybrid_host_counts_a_job_in_one_tree_only(node):
    write(node.host.cgroupfs / "unified/system.slice/launcher.service", **{"cpu.stat": "usage_usec 5"})
    write(node.host.cgroupfs / "freezer/slurm/uid_0/job_7")
    node.add("/slurm/uid_0/job_7")
    assert [use.name.job_id for use in node.track().tracker.sample()] == ["7"]


@pytest.mark.parametrize("node", [1], indirect=True)
def test_units_without_cpu_accounting_are_reported(node):
    write(node.host.cgroupfs / "systemd/system.slice/a.service")
    health = node.track().health("systemd")
    assert health.state == "down" and "DefaultCPUAccounting" in health.remedy


@pytest.mark.parametrize(
    "seen_as",
    [
        f"/../../kubepods-burstable.slice/kubepods-burstable-pod{U_ID}.slice/cri-containerd-{ID}.scope",
        f"/../../kubepods-burstable-pod{U_ID}.slice/cri-containerd-{ID}.scope (deleted)",
    ],
)
def test_a_gpu_process_is_placed_from_inside_a_cgroup_namespace(node, seen_as):
    node.add(f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{U_ID}.slice")
    node.process(50, seen_as)
    tracking = node.track()
    assert tracking.tracker.owners([50]) == {50: tracking.first[UID].key}


def test_a_gpu_process_cannot_pose_as_part_of_another_job(node):
    node.add("/system.slice/slurmstepd.scope/job_7")
    node.add(USER)
    node.process(50, f"{MANAGER}/system.slice/slurmstepd.scope/job_7")
    tracking = node.track()
    assert tracking.tracker.owners([50]) == {50: tracking.first["node1/user-1000.slice"].key}


def test_a_gpu_process_that_has_just_exited_keeps_its_owner(node):
    node.add("/system.slice/a.service")
    node.process(50, "/system.slice/a.service")
    tracking = node.track()
    before = tracking.tracker.owners([50])
    node.exit(50)
    node.clock.seconds += 5
    tracking.tick()
    assert tracking.tracker.owners([50]) == before != {}


def test_a_user_cannot_make_the_tracker_follow_any_number_of_directories(node):
    for n in range(MAX_NESTED_CGROUPS + 50):
        write(node.root / f"{MANAGER[1:]}/user.slice/libpod-{n:064}.scope")
    assert MAX_NESTED_CGROUPS - 5 < len(node.track().latest) <= MAX_NESTED_CGROUPS


def test_a_unit_is_named_with_its_user_and_its_slice(node):
    node.process(50, uid=0)
    node.add("/ml.slice/ml-vision.slice/caf\\xc3\\xa9\\x2dtrain.service", cgroup__procs=50)
    (use,) = node.track().named()
    assert (use.name.job_name, use.name.team, use.name.user) == ("café-train.service", "ml-vision", "root")


PIECES = [
    "slurm",
    "uid_1",
    "job_",
    "7",
    "²",
    "slurmstepd.scope",
    "kubepods",
    "pod",
    UID,
    "docker-",
    ID,
    ".slice",
]
PIECES += [".service", "user.slice", "user-", "9" * 30, "\\x", "\\xff", "\n", ":", " ", "\udcff", "/", "/"]


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), max_size=6))
def test_no_directory_name_breaks_the_tracker_or_a_label(tmp_path_factory, paths):
    node = FakeNode(tmp_path_factory.mktemp("node"))
    for path in paths:
        names = [name[:100] for name in path.split("/") if name]
        for prefix in ("", "system.slice", "user.slice", "slurm/uid_1"):
            os.makedirs(node.root.joinpath(prefix, *names), exist_ok=True)
    tracking = node.track()
    uses = tracking.tracker.sample()
    health = tracking.health("cgroups")
    tracking.tracker.close()
    assert health.state == "up"
    assert all(use.name.job_name.isprintable() and use.name.job_id.isprintable() for use in uses)
