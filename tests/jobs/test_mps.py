"""MPS from end to end: the real exporter, the stand-in NVML, and Slurm jobs as plain files."""

import pytest

from tests.support.fake_node import FakeNode
from tests.support.machine import write
from tests.support.nvml import StandInNvml
from tests.support.programs import wait_for
from tests.support.scrape import scrape

JOBS = "wattledger_job_energy_joules_total"
SERVER, FIRST, SECOND = 50, 51, 52


@pytest.mark.parametrize(
    ("percent_by_pid", "joules"),
    [({SERVER: 80}, [400, 400]), ({SERVER: 80, FIRST: 60, SECOND: 20}, [600, 200])],
    ids=["use booked to the server", "use booked to the clients"],
)
def test_an_mps_servers_energy_is_its_clients_jobs(tmp_path, monkeypatch, percent_by_pid, joules):
    node, nvml = FakeNode(tmp_path), StandInNvml(tmp_path)
    for name, value in nvml.env.items():
        monkeypatch.setenv(name, value)
    write(node.machine.procfs / str(SERVER), comm="nvidia-cuda-mps", cgroup="0::/")
    for pid in (FIRST, SECOND):
        node.set_job(pid, 0)
        write(node.machine.procfs / str(pid), cgroup=f"0::/system.slice/slurmstepd.scope/job_{pid}/step_0")
    gpu = nvml.add_gpu()
    gpu.run(percent_by_pid, mps_clients=[FIRST, SECOND])
    config = write(tmp_path, config="idle: {gpu_watts: 0}\njobs: {slurm: {bin_dir: /nonexistent}}") / "config"
    with node.started("--interval=0.1", f"--config.file={config}"):
        node.wait_until_ready()
        wait_for(lambda: scrape(node.url).select("wattledger_gpu_split_info"))
        gpu.add_joules(800)
        wait_for(lambda: scrape(node.url).total(JOBS, component="gpu") == pytest.approx(800))
        found = scrape(node.url)
    assert [found.total(JOBS, component="gpu", job_id=str(pid)) for pid in (FIRST, SECOND)] == joules
