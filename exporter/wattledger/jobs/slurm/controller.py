"""Asks slurmctld about one job. Only its word counts: a job's environment is its owner's to forge.

Each call names a single job. For a list of jobs or a node, Slurm's clients fetch the controller's whole
table and filter it themselves, which a thousand nodes must never do.
"""

import os
import re
import shutil
import subprocess
import threading
import time
from typing import NamedTuple

from wattledger.jobs.scheduler import back_off
from wattledger.jobs.slurm import hostlist

TIMEOUT_SECONDS = 20
_REQUESTS = ("tres-alloc", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task")
_FIELDS = (
    "JobID",
    "JobArrayID",
    "UserName",
    "Account",
    "Name",
    "NumCPUs",
    "NumNodes",
    "OverSubscribe",
    *_REQUESTS,
)
_SHARE = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=\S* GRES(?:_IDX)?=(\S*)", re.MULTILINE)
_GPUS = re.compile(r"(?:^|,)gpu([^(,]*)\(IDX:([-0-9,]+)\)")
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")


class ControllerError(Exception):
    pass


class Record(NamedTuple):
    shown_id: str
    """As users know it: `17_3` for a task of an array."""
    user: str
    account: str
    cpus: int
    nodes: int
    has_gpus: bool
    name: str


class Share(NamedTuple):
    """What a job holds on one node."""

    cpus: int
    gpu_indices: list[int]


def parse_record(output: str, job_id: str, mark: str) -> Record | None:
    """`mark` ends each field. It is random, because names and accounts are text that users choose."""
    fields = output.split(mark)
    for start in range(0, len(fields) - len(_FIELDS), len(_FIELDS)):
        raw_id, shown_id, user, account, name, *sizes = fields[start : start + len(_FIELDS)]
        if raw_id.strip() == job_id:
            cpus, nodes = (int(size) if re.fullmatch("[0-9]{1,9}", size) else 0 for size in sizes[:2])
            # A job that takes whole nodes gets their GPUs without asking.
            has_gpus = sizes[2] == "NO" or "gpu" in "".join(sizes[3:])
            return Record(shown_id, user, "" if account == "(null)" else account, cpus, nodes, has_gpus, name)
    return None


def parse_share(output: str, job_id: str, job_name: str, node_names: set[str]) -> Share | None:
    """Read `scontrol -d show job`. The name is the only text of the user's that comes before our lines."""
    output = output.replace(f" JobName={job_name}\n", "\n")
    record = (
        f"\n{output}".partition(f"\nJobId={job_id}\n")[2] or f"\n{output}".partition(f"\nJobId={job_id} ")[2]
    )
    shares = _SHARE.findall(record.partition("MinCPUsNode=")[0])
    for nodes, cpu_ids, gres in shares:
        if len(shares) == 1 or not node_names.isdisjoint(hostlist.expand(nodes)):
            # The index of a MIG slice does not say which card it is on.
            whole = (indices for kind, indices in _GPUS.findall(gres) if not _MIG_PROFILE.search(kind))
            gpus = [int(index) for indices in whole for index in hostlist.numbers(indices)]
            return Share(len(list(hostlist.numbers(cpu_ids))), gpus)
    return None


class Controller:
    def __init__(self, bin_dir: str | None, closed: threading.Event) -> None:
        self.fault = ""
        self._bin_dir = bin_dir
        self._closed = closed
        self._failures = 0
        self._next_call = 0.0

    def installed(self) -> bool:
        return shutil.which("squeue", path=self._bin_dir) is not None

    def record(self, job_id: str) -> Record | None:
        mark = f"|{os.urandom(8).hex().translate(str.maketrans('0123456789', 'ghijklmnop'))}|"
        layout = ",".join(f"{field}:{mark}" for field in _FIELDS)
        output = self._ask("squeue", "--noheader", "--all", "--states=all", f"--jobs={job_id}", "-O", layout)
        return parse_record(output, job_id, mark)

    def share(self, job_id: str, job_name: str, node_names: set[str]) -> Share | None:
        return parse_share(self._ask("scontrol", "-d", "show", "job", job_id), job_id, job_name, node_names)

    def _ask(self, program: str, *arguments: str) -> str:
        if self._closed.wait(max(0, self._next_call - time.monotonic())):
            raise ControllerError("closed")
        started = time.monotonic()
        try:
            reply = subprocess.run(
                [os.path.join(self._bin_dir or "", program), *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
                # Such variables filter the reply or change its form.
                env={k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCONTROL_"))},
            )
            complaint = reply.stderr.decode(errors="replace").strip()
            if reply.returncode and "Invalid job id" not in complaint:
                raise OSError(complaint.rpartition("\n")[2][:200] or f"exit status {reply.returncode}")
        except (OSError, subprocess.TimeoutExpired) as error:
            reason = error if isinstance(error, OSError) else f"no reply in {TIMEOUT_SECONDS} s"
            self.fault = f"{program} failed: {reason}"
            self._next_call = time.monotonic() + back_off(self._failures, 2, 120)
            self._failures += 1
            raise ControllerError(self.fault) from None
        # Pause for as long as the call took, so that a slow controller is asked less often.
        self._next_call = 2 * time.monotonic() - started
        self.fault, self._failures = "", 0
        return os.fsdecode(reply.stdout)
