import shutil
import subprocess

import pytest

from tests.support.machine import drawing, write
from tests.support.programs import wait_for
from tests.support.scrape import scrape


def run(rig, *arguments):
    return subprocess.run(
        rig.command(*arguments), env=rig.environment, capture_output=True, text=True, timeout=60
    )


def test_doctor_says_what_is_measured_and_what_is_left_out(rig):
    write(rig.machine.host.cgroupfs, **{"cgroup.controllers": "cpu", "cpu.stat": "usage_usec 0"})
    result = run(rig, "doctor")
    assert result.returncode == 0, result.stdout
    assert f"measured  {rig.gpu.uuid}" in result.stdout
    assert "measured  dram-1" in result.stdout
    assert "left out  fans" in result.stdout
    assert "Set `grid: {zone: DE}`" in result.stdout


def test_doctor_claims_no_state_where_no_exporter_has_run(rig):
    state = rig.folder / "elsewhere"
    assert f"no exporter has used {state} yet" in run(rig, "doctor", f"--state-dir={state}").stdout
    write(state, **{"node.db": ""})
    assert f"kept in {state}" in run(rig, "doctor", f"--state-dir={state}").stdout


def test_doctor_names_dangling_powercap_links_and_fails(rig):
    shutil.rmtree(rig.machine.sysfs / "devices/virtual")
    result = run(rig, "doctor")
    assert result.returncode == 1
    assert "down      rapl" in result.stdout
    assert "--path.sysfs" in result.stdout
    assert "modelled  package-0" in result.stdout


def test_a_mistyped_sysfs_is_refused_rather_than_modelled(rig):
    shutil.rmtree(rig.machine.sysfs)
    result = run(rig, "node")
    assert result.returncode == 2
    assert f"'--path.sysfs': there is no folder {rig.machine.sysfs}" in result.stderr


def test_an_unknown_zone_stops_the_start_with_near_matches(rig):
    result = run(
        rig, "node", f"--config.file={write(rig.folder, config='grid: {zone: US-CAL-CAISO}')}/config"
    )
    assert result.returncode == 1
    assert "US-CAL-CISO" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_running_exporter_takes_up_a_calibration_which_leaves_out_busy_devices(rig):
    rig.gpu.set_watts(47)
    busy = rig.nvml.add_gpu(watts=300)
    busy.run({1234: 90})
    with rig.node(), drawing(dict.fromkeys(rig.zones.values(), 30)):
        result = run(rig, "calibrate", "--duration=2")
        assert result.returncode == 1
        assert f"{busy.uuid}  busy, so not calibrated" in result.stdout
        found = wait_for(
            lambda: scrape(rig.url).select("wattledger_device_idle_power_watts", method="calibrated")
        )
    watts = {sample.labels["device"]: sample.value for sample in found}
    assert watts.keys() == {rig.gpu.uuid, *rig.zones}
    assert watts[rig.gpu.uuid] == pytest.approx(47, rel=0.1)


@pytest.mark.parametrize("flag", ["--node-name=", "--node-name=a\udcff", "--interval=nan"])
def test_a_flag_that_makes_no_sense_stops_the_start(rig, flag):
    result = run(rig, "node", flag)
    assert result.returncode
    assert f"{flag.partition('=')[0]}" in result.stderr.splitlines()[-1]


def test_calibrate_says_what_will_not_be_used_and_why(rig):
    rig.gpu.set_watts(47)
    config = write(rig.folder, config="idle: {gpu_watts: 60}") / "config"
    result = run(rig, "calibrate", "--duration=1", f"--config.file={config}")
    card, package = (
        next(line for line in result.stdout.splitlines() if name in line) for name in ("GPU-", "package-0")
    )
    assert "the config's `idle` comes first" in card
    assert "its counter stands still" in package
    assert "in use" not in result.stderr
