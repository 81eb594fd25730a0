"""What is known about one job while it is tracked."""

import math
import re
from dataclasses import dataclass

from wattledger.records import JobName


@dataclass(slots=True, eq=False, weakref_slot=True)
class Job:
    """Look-ups run in threads of their own. They only assign whole values, `named` last, and take no lock."""

    key: str
    name: JobName
    """As the scheduler has it: neither cleaned nor mapped."""
    ident: str = ""
    """What the cgroup's path calls it: a Slurm id, a pod's UID, a container's id."""
    path: str = ""
    """Its cgroup, below the hierarchy's root."""
    named: bool = False
    nests: re.Pattern[str] | None = None
    """The paths below it that may lead to other jobs."""
    exclusive: bool = False
    """Its scheduler decides who pays, so no rule or claim takes processes out of it."""
    team: str | None = None
    """A team that no mapping may change."""
    cpus: frozenset[int] = frozenset()
    reserved_cpus: float = 0.0
    gpus: tuple[str, ...] = ()

    born: float = -math.inf
    ended: float = math.inf
    parts: int = 0
    """How many cgroups or processes keep it alive."""
    inner: int = 0
    """How many directories are followed inside it."""
    pending_us: int = 0
    """CPU time since the last sample. Below zero if a job inside it was read a moment later than it was."""
    inspect_at: float = 0.0
    shown: tuple[JobName, JobName] | None = None
    """`name` as last mapped, and the result."""
    forgotten: bool = False

    @property
    def over(self) -> bool:
        """For look-ups, which can begin before the job has its first part."""
        return self.ended < math.inf

    def join(self) -> None:
        self.parts += 1
        self.ended = math.inf

    def leave(self, now: float) -> None:
        self.parts -= 1
        if not self.parts:
            self.ended = now

    def charge(self, cpu_us: int, outer: "Job | None") -> None:
        """`outer` is the job around this one, whose counter includes the same time."""
        self.pending_us += cpu_us
        if outer:
            outer.pending_us -= cpu_us
