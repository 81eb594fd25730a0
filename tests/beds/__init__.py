"""Real Slurm, Kubernetes, Podman and systemd, each in a sandbox that has only loopback. They need root.

    with bed("kubernetes", tmp_path, IMAGES=tmp_path / "app.tar") as cluster:
        cluster.run("kubectl", "apply", "-f", "-", input=manifest)
        wait_for(lambda: cluster.call(scrape, "http://127.0.0.1:9877"))

Each bed is the script of its name in this directory; keywords are its variables. The host is `node1`.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.support.programs import ROOT, missing, running, wait_for

HERE = Path(__file__).parent
BEDS = ROOT / ".tools/beds"
START_SECONDS = 400


class Bed:
    def __init__(self, pid, work, env):
        self.pid, self.work, self.env = pid, work, env

    def command(self, *command):
        return ["nsenter", "--target", str(self.pid), "--all", f"--wdns={self.work}", *map(str, command)]

    def run(self, *command, check=True, env=None, **options):
        """Run a program in the bed, and return what it printed."""
        options = {"text": True, "errors": "replace", "env": self.env | (env or {})} | options
        done = subprocess.run(self.command(*command), capture_output=True, **options)
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    @contextlib.contextmanager
    def running(self, *command, log, env=None):
        """A program that runs in the bed for the length of the block."""
        with running(*self.command(*command), log=log, env=self.env | (env or {})) as nsenter:
            (program,) = wait_for(psutil.Process(nsenter.pid).children)
            try:
                yield program
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    program.terminate()  # nsenter passes on no signal.
                nsenter.wait(60)

    def call(self, function, *arguments, **keywords):
        """Call a function in the bed's network, to reach its servers."""

        def inside():
            with open(f"/proc/{self.pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            return function(*arguments, **keywords)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def path(self, path):
        """Where a file of the bed's is to be found from outside."""
        return Path(f"/proc/{self.pid}/root{path}")


@contextlib.contextmanager
def bed(name, directory, **variables):
    if os.geteuid() or not (BEDS / "base.done").exists():
        missing("root, and scripts/setup-testbeds.sh to have run")
    version = "v2" if name == "systemd" else "v1"
    if version == "v1" and not Path("/sys/fs/cgroup/cpuacct").exists():
        missing("a host with cgroup v1 controllers (boot with systemd.unified_cgroup_hierarchy=0)")
    work = directory / f"{name}-bed"
    work.mkdir()
    env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:{BEDS}/k8s/bin",
        "HOME": "/run",
        "SLURM_CONF": "/run/slurm/slurm.conf",
        "KUBECONFIG": "/run/k8s/kubeconfig",
        "CONTAINERS_CONF": "/run/containers.conf",
        "CONTAINERS_STORAGE_CONF": "/run/storage.conf",
    }
    variables = {k: str(v) for k, v in (variables | {"WORK": work, "BEDS": BEDS, "HERE": HERE}).items()}
    command = ["bash", HERE / "sandbox.sh", version, HERE / f"{name}.sh"]
    log, status = work / "bed.log", work / "status"
    with running(*command, log=log, env=env | variables, stdin=subprocess.PIPE) as sandbox:
        try:
            wait_for(lambda: sandbox.poll() is not None or status.read_text(), START_SECONDS)
            assert sandbox.poll() is None and status.read_text() == "0\n", log.read_text()
            (init,) = psutil.Process(int((work / "unshare.pid").read_text())).children()
            if name == "systemd":
                init = next(child for child in init.children(recursive=True) if child.name() == "systemd")
            yield Bed(init.pid, work, env)
        finally:
            sandbox.stdin.close()
            sandbox.wait(120)
