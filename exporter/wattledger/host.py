"""The machine that we run on: its clocks, identity and CPUs, below roots that the caller chooses."""

import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wattledger.records import Instant

US_PER_JIFFY = 1_000_000 // os.sysconf("SC_CLK_TCK")


class Clock:
    def now(self) -> Instant:
        return Instant(time.clock_gettime(time.CLOCK_BOOTTIME), time.monotonic())

    def unix(self) -> float:
        return time.time()


@dataclass(frozen=True)
class Host:
    sysfs: Path = Path("/sys")
    procfs: Path = Path("/proc")
    cgroupfs: Path = Path("/sys/fs/cgroup")
    clock: Clock = Clock()  # noqa: RUF009  (it has no state)

    @cached_property
    def boot_id(self) -> str:
        try:
            return (self.procfs / "sys/kernel/random/boot_id").read_text().strip()
        except OSError:
            # All containers share the kernel's, so ours will do where the host's /proc/sys is hidden.
            return Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def cpu_busy_us(self) -> dict[int, int]:
        """Returns each online CPU's busy time since boot, or nothing if /proc/stat cannot be read."""
        busy = {}
        try:
            with open(f"{self.procfs}/stat", "rb") as lines:
                for line in lines:
                    if not line.startswith(b"cpu"):
                        break
                    name, *jiffies = line.split(None, 8)
                    if name != b"cpu":  # user, nice and system; then irq and softirq
                        busy[int(name[3:])] = sum(map(int, jiffies[:3] + jiffies[5:7])) * US_PER_JIFFY
        except (OSError, ValueError):
            return {}
        return busy


def busy_between(before_us: dict[int, int], after_us: dict[int, int]) -> dict[int, int]:
    """Returns the busy time of each CPU between two results of `cpu_busy_us`."""
    return {cpu: max(0, total - before_us[cpu]) for cpu, total in after_us.items() if cpu in before_us}


def parse_cpu_list(text: str) -> frozenset[int]:
    """Reads the kernel's list format, such as `0-3,8`."""
    spans = (part.partition("-") for part in text.strip().split(",") if part)
    return frozenset(cpu for first, _, last in spans for cpu in range(int(first), int(last or first) + 1))
