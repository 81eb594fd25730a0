"""Process rules and claims."""

import os
import subprocess
import sys

import pytest

from tests.jobs.exporter import exporter
from tests.jobs.fakes import Tracking
from tests.support.programs import wait_for
from wattledger.errors import UserError
from wattledger.host import Host
from wattledger.records import JobName

TRAIN = {"command": r"train\.py", "job_name": "training", "team": "ml"}
CLAIM = JobName("process", "node1/run-1", "mine", user="alice")
JIFFY_US = 10_000
POOL = """
import multiprocessing, resource, sys, time

def convert(_):
    while time.process_time() < 0.03:
        pass

if __name__ == "__main__":
    input()
    with multiprocessing.get_context("fork").Pool(30, maxtasksperchild=1) as pool:
        pool.map(convert, range(40), 1)
"""


def test_a_pool_of_30_workers_is_one_job_with_all_of_their_time(tmp_path):
    (tmp_path / "convert.py").write_text(POOL)
    tracking = Tracking(Host(cgroupfs=tmp_path), processes=[{"command": str(tmp_path), "job_name": "pool"}])
    script = subprocess.Popen([sys.executable, tmp_path / "convert.py"], stdin=subprocess.PIPE)
    tracking.named()
    script.stdin.write(b"\n")
    script.stdin.close()
    _, script.returncode, usage = os.wait4(script.pid, 0)
    wait_for(lambda: not tracking.tick())
    tracking.tracker.close()

    assert len(tracking.cpu_us) == 1
    assert tracking.total_us() / 1e6 == pytest.approx(usage.ru_utime + usage.ru_stime, rel=0.05)


@pytest.mark.slow
def test_the_exporter_shows_a_rules_job_under_its_mapped_labels(tmp_path):
    (tmp_path / "convert.py").write_text(POOL)
    config = {
        "processes": [{"command": f"{tmp_path}/convert", "job_name": "convert", "team": "phys-a"}],
        "relabel": [{"match": {"team": "phys-.*"}, "set": {"team": "physics"}}],
        "drop_labels": ["user"],
    }
    with exporter(tmp_path, flags=("--interval=1", f"--path.cgroupfs={tmp_path}/none"), **config) as node:
        subprocess.run(f"(sleep 2; echo) | {sys.executable} {tmp_path}/convert.py", shell=True, check=True)
        labels = {(job["team"], job["user"]) for job in node.jobs(job_name="convert").values()}
        assert labels == {("physics", "none")}
        assert sum(node.cpu_seconds(job_name="convert").values()) > 40 * 0.03 * 0.9


def test_children_count_once_whether_seen_or_not(node):
    root = node.process(50, command="python train.py", own=500)
    node.clock.seconds += 100
    tracking = node.track(processes=[TRAIN])
    node.process(51, parent=50, command="python train.py", own=30)
    assert [use.cpu_us for use in tracking.tick().values()] == [30 * JIFFY_US]
    assert set(tracking.tracker.owners([50, 51]).values()) == set(tracking.latest)

    node.exit(51)
    root(own=510, reaped=40 + 25)  # The child's last moments, and another child that was never seen.
    tracking.tick()

    assert tracking.total_us(job_name="training", team="ml") == (10 + 40 + 25) * JIFFY_US


def test_a_process_that_ended_before_it_was_asked_for_still_has_its_owner(node):
    tracking = node.track(processes=[TRAIN])
    node.process(50, command="python train.py")
    [use] = tracking.tick().values()
    node.exit(50)
    tracking.tick()
    assert tracking.tracker.owners([50, 51]) == {50: use.key}


def test_a_job_lasts_as_long_as_its_orphans(node):
    node.process(50, command="python train.py")
    child = node.process(51, parent=50)
    tracking = node.track(processes=[TRAIN])
    node.exit(50)
    child(parent=1, own=20)
    assert [use.cpu_us for use in tracking.tick().values()] == [20 * JIFFY_US]
    node.exit(51)
    wait_for(lambda: not tracking.tick())


def test_a_process_is_matched_after_it_execs(node):
    shell = node.process(50, command="bash")
    tracking = node.track(processes=[{"command": r"train\.py"}])
    shell(command="python train.py")
    node.clock.seconds += 1
    assert tracking.named()[0].name.job_name == "python"


def test_a_rules_time_is_taken_out_of_the_unit_that_it_runs_in(node):
    unit = "/system.slice/cron.service"
    node.add(unit)
    process = node.process(50, unit, "python train.py")
    tracking = node.track(processes=[TRAIN])
    process(own=70)
    node.burn(unit, 100 * JIFFY_US)
    assert {use.name.job_name: use.cpu_us // JIFFY_US for use in tracking.tick().values()} == {
        "cron.service": 30,
        "training": 70,
    }


def test_a_rule_for_a_user_is_one_job_and_yields_to_a_rule_for_a_command(node):
    tracking = node.track(processes=[TRAIN, {"user": "4000123", "job_name": "misc"}])
    node.process(50, command="bash", uid=4000123, own=1)
    node.process(51, command="vim", uid=4000123, own=2)
    node.process(52, command="python train.py", parent=50, uid=4000123, own=4)
    node.process(53, command="vim", uid=7, own=8)
    uses = tracking.named(2)
    assert {use.name.user for use in uses} == {"4000123"}
    assert [tracking.total_us(job_name=name) // JIFFY_US for name in ("misc", "training")] == [3, 4]


def test_a_rule_that_names_no_user_is_reported(node):
    assert "alise" in node.track(processes=[{"user": "alise"}]).health("process").detail


def test_a_restart_charges_a_trees_downtime_once(node):
    root = node.process(50, command="python train.py", own=500)
    node.process(51, parent=50, own=100)
    node.clock.seconds += 100
    before = node.track(processes=[TRAIN])
    before.tracker.close()

    node.clock.seconds += 100
    node.exit(51)
    root(own=520, reaped=130)
    node.process(52, parent=50, own=7)
    after = node.track(before.tracker.marks(), processes=[TRAIN])

    assert after.cpu_us == dict.fromkeys(before.latest, (20 + 30 + 7) * JIFFY_US)


def test_with_no_rule_and_no_claim_processes_are_not_walked(node, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    tracking = node.track()
    tracking.tick()
    assert node.host.procfs not in listed
    node.process(50)
    tracking.tracker.claim(50, CLAIM)
    assert node.host.procfs in listed


def test_a_claim_is_a_job_from_then_until_it_exits(node):
    root, child = node.process(50, own=900), node.process(51, parent=50, own=100)
    node.process(60, own=5)
    node.clock.seconds += 100
    tracking = node.track()
    key = tracking.tracker.claim(50, CLAIM)
    assert tracking.tracker.claim(50, CLAIM) == key
    root(own=910)
    child(own=105)
    assert [(use.key, use.name, use.cpu_us) for use in tracking.tick().values()] == [
        (key, CLAIM, 15 * JIFFY_US)
    ]
    node.exit(50)
    wait_for(lambda: not tracking.tick())
    with pytest.raises(UserError, match="50"):
        tracking.tracker.claim(50, CLAIM)


@pytest.mark.parametrize("path", ["/system.slice/slurmstepd.scope/job_7", f"/kubepods/pod{'a' * 32}"])
def test_no_claim_or_rule_takes_energy_from_a_slurm_job_or_a_pod(node, path):
    node.add(path)
    process = node.process(50, path, "python train.py")
    tracking = node.track(processes=[TRAIN])
    (key,) = tracking.latest
    with pytest.raises(UserError, match="is charged there"):
        tracking.tracker.claim(50, CLAIM)
    process(own=50)
    node.burn(path, 50 * JIFFY_US)
    assert [(use.key, use.cpu_us) for use in tracking.tick().values()] == [(key, 50 * JIFFY_US)]
    assert tracking.latest[key].name.scheduler != "process"


@pytest.mark.parametrize(
    ("path", "command"), [("/ml.slice/a.service", "sh"), ("/system.slice/a.service", "python train.py")]
)
def test_a_claim_keeps_the_team_that_it_ran_in(node, path, command):
    node.add(path)
    node.process(50, path, command)
    tracking = node.track(processes=[TRAIN], relabel=[{"match": {"job_name": "mine"}, "set": {"team": "x"}}])
    tracking.tracker.claim(50, JobName("process", "node1/run-1", "mine", "other"))
    assert tracking.tick()["node1/run-1"].name.team == "ml"


def test_a_claim_inside_a_claim_takes_its_own_subtree(node):
    outer, inner = node.process(50), node.process(51, parent=50)
    tracking = node.track()
    keys = [tracking.tracker.claim(50, CLAIM), tracking.tracker.claim(51, JobName("process", "2", "inner"))]
    inner(own=30)
    tracking.tick()
    node.exit(51)
    outer(own=5, reaped=32)
    tracking.tick()
    assert [tracking.cpu_us[key] // JIFFY_US for key in keys] == [5, 32]
