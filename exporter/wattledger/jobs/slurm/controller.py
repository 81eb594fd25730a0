"""Asks slurmctld about one job. A job's environment is not used, since its owner can forge it.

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

from wattledger.backoff import Backoff
from wattledger.jobs.scheduler import RetryLookupError, jitter
from wattledger.jobs.slurm import hostlist

TIMEOUT_SECONDS = 20
_REQUESTS = ("tres-alloc", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task")
_SIZES = ("NumCPUs", "NumNodes", "OverSubscribe", *_REQUESTS)
_FIELDS = ("JobID", "JobArrayID", "UserName", "Account", "Name", *_SIZES)
_ALLOCATION = re.compile(r"^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=\S* GRES(?:_IDX)?=(\S*)", re.MULTILINE)
_GPUS = re.compile(r"(?:^|,)gpu([^(,]*)\(IDX:([-0-9,]+)\)")
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")


class SqueueRecord(NamedTuple):
    display_id: str
    """As users know it: `17_3` for a task of an array."""
    user: str
    account: str
    cpus: int
    nodes: int
    has_gpus: bool
    name: str


class NodeAllocation(NamedTuple):
    """What a job holds on one node."""

    cpus: int
    gpu_indices: list[int]


def parse_record(output: str, job_id: str, separator: str) -> SqueueRecord | None:
    """Parse squeue's output. Each field ends in `separator`, which is random since users choose names."""
    fields = output.split(separator)
    for start in range(0, len(fields) - len(_FIELDS), len(_FIELDS)):
        raw_id, display_id, user, account, name, *sizes = fields[start : start + len(_FIELDS)]
        if raw_id.strip() == job_id:
            cpus, nodes = (int(size) if re.fullmatch("[0-9]{1,9}", size) else 0 for size in sizes[:2])
            # A job that takes whole nodes gets their GPUs without asking.
            has_gpus = sizes[2] == "NO" or "gpu" in "".join(sizes[3:])
            account = "" if account == "(null)" else account
            return SqueueRecord(display_id, user, account, cpus, nodes, has_gpus, name)
    return None


def parse_allocation(output: str, job_id: str, job_name: str, node_names: set[str]) -> NodeAllocation | None:
    """Parse `scontrol -d show job` for this node's CPUs and GPUs."""
    # The name is the only text chosen by the user that comes before the allocation, so it is removed first.
    output = "\n" + output.replace(f" JobName={job_name}\n", "\n")
    record = output.partition(f"\nJobId={job_id}\n")[2] or output.partition(f"\nJobId={job_id} ")[2]
    allocations = _ALLOCATION.findall(record.partition("MinCPUsNode=")[0])
    for nodes, cpu_ids, gres in allocations:
        if len(allocations) == 1 or not node_names.isdisjoint(hostlist.expand(nodes)):
            # The index of a MIG slice does not say which card it is on.
            whole = (indices for kind, indices in _GPUS.findall(gres) if not _MIG_PROFILE.search(kind))
            gpus = [int(index) for indices in whole for index in hostlist.numbers(indices)]
            return NodeAllocation(len(list(hostlist.numbers(cpu_ids))), gpus)
    return None


class SlurmController:
    def __init__(self, bin_dir: str | None, closed: threading.Event) -> None:
        self.fault = ""
        self._bin_dir = bin_dir
        self._closed = closed
        self._backoff = Backoff(2, 120)
        self._next_call = 0.0

    def installed(self) -> bool:
        return shutil.which("squeue", path=self._bin_dir) is not None

    def record(self, job_id: str) -> SqueueRecord | None:
        separator = f"|{os.urandom(8).hex().translate(str.maketrans('0123456789', 'ghijklmnop'))}|"
        layout = ",".join(f"{field}:{separator}" for field in _FIELDS)
        output = self._call("squeue", "--noheader", "--all", "--states=all", f"--jobs={job_id}", "-O", layout)
        return parse_record(output, job_id, separator)

    def allocation(self, job_id: str, job_name: str, node_names: set[str]) -> NodeAllocation | None:
        output = self._call("scontrol", "-d", "show", "job", job_id)
        return parse_allocation(output, job_id, job_name, node_names)

    def _call(self, program: str, *arguments: str) -> str:
        if self._closed.wait(max(0, self._next_call - time.monotonic())):
            raise RetryLookupError("closed")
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
            self._next_call = time.monotonic() + jitter(self._backoff.fail())
            raise RetryLookupError(self.fault) from None
        # Pause for as long as the call took, so that a slow controller is asked less often.
        finished = time.monotonic()
        self._next_call = finished + (finished - started)
        self.fault = ""
        self._backoff.reset()
        return os.fsdecode(reply.stdout)
