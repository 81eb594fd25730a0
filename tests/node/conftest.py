import contextlib
import os

import pytest
import requests

from tests.support.machine import Machine
from tests.support.nvml import StandInNvml
from tests.support.programs import free_port, running, wait_for


class Rig:
    """The real command on a machine with two sockets and one GPU."""

    def __init__(self, folder):
        self.folder, self.state, self.log = folder, folder / "state", folder / "node.log"
        self.machine = Machine(folder)
        self.zones = self.machine.add_rapl()
        self.nvml = StandInNvml(folder)
        self.gpu = self.nvml.add_gpu()
        self.environment = os.environ | self.nvml.env
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"

    def command(self, name, *flags):
        host = self.machine.host
        roots = [
            f"--path.sysfs={host.sysfs}",
            f"--path.procfs={host.procfs}",
            f"--path.cgroupfs={host.cgroupfs}",
        ]
        return ["wattledger", name, f"--state-dir={self.state}", *roots, *flags]

    @contextlib.contextmanager
    def node(self, *flags):
        command = self.command("node", f"--web.listen-address={self.address}", "--interval=0.1", *flags)
        with running(*command, log=self.log, env=self.environment) as process:

            def ready():
                assert process.poll() is None, self.log.read_text()
                return requests.get(f"{self.url}/-/ready", timeout=30).ok

            wait_for(ready)
            yield process


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
