"""A machine's /sys and /proc as plain files, with meters whose true energy the test knows.

    machine = Machine(tmp_path)  # bare metal: 2 sockets of 4 threads, and a clock that you move
    package = machine.add_zone("intel-rapl:0", "package-0")
    package.add_joules(500); machine.advance(5, load=0.5)
    open_meters(machine.host, ...)

For a program in real time, pass `--path.sysfs machine.sysfs` and keep `with drawing({package: 100}):` open.
"""

import contextlib
import ctypes
import os
import threading
import time
from pathlib import Path

from wattledger.host import Clock, Host
from wattledger.records import Instant

INTEL_RANGE_UJ = 262_143_328_850
AMD_RANGE_UJ = 65_532_610_987
XEON = {
    "vendor_id": "GenuineIntel",
    "cpu family": 6,
    "model": 85,
    "model name": "Intel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz",
    "stepping": 4,
    "flags": "fpu sse2",
}
EPYC = XEON | {
    "vendor_id": "AuthenticAMD",
    "cpu family": 25,
    "model": 1,
    "model name": "AMD EPYC 7763 64-Core Processor",
}
VM = XEON | {"model name": "Intel(R) Xeon(R) CPU @ 2.00GHz", "flags": "fpu sse2 hypervisor"}
ARM = {"CPU implementer": "0x41", "CPU part": "0xd4f", "Features": "fp asimd"}


def write(directory, **files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        (directory / name).write_text(f"{value}\n")
    return directory


def set_number(path, value):
    """In place and in one write, as sysfs changes under a reader that holds the file open."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    os.write(descriptor, f"{value:>20}\n".encode())
    os.close(descriptor)


class ManualClock(Clock):
    def __init__(self):
        self.seconds = 1000.0
        self.boot_time = time.time() - self.seconds

    def now(self):
        return Instant(self.seconds, self.seconds)

    def unix(self):
        return self.boot_time + self.seconds


class Zone:
    def __init__(self, directory, range_uj, start_uj):
        self.file = directory / "energy_uj"
        self.range_uj = range_uj
        self._start_uj = start_uj
        self.true_uj = 0
        self.mend()

    def add_joules(self, joules):
        self.true_uj += round(joules * 1e6)
        if not self._broken:
            set_number(self.file, (self._start_uj + self.true_uj) % self.range_uj)

    def deny(self):
        """EACCES on opening. Root is refused only inside `bound_by_file_modes`."""
        self._broken = True
        self.file.chmod(0)

    def fail(self):
        """Every read fails from now on, for root too."""
        self._broken = True
        self.file.write_text("")

    def mend(self):
        self._broken = False
        if self.file.exists():
            self.file.chmod(0o644)
        self.add_joules(0)


@contextlib.contextmanager
def bound_by_file_modes():
    """Makes this thread subject to file modes even when it is root's, by setting its capabilities aside."""
    libc = ctypes.CDLL(None)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective, sets[0] = sets[0], 0
    assert libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        libc.capset(header, sets)


class Machine:
    def __init__(self, directory, cpu=XEON, sockets=2, threads=4):
        self.sysfs, self.procfs = Path(directory) / "sys", Path(directory) / "proc"
        self.clock = ManualClock()
        self.host = Host(self.sysfs, self.procfs, self.sysfs / "fs/cgroup", self.clock)
        self.busy_seconds = [0.0] * (sockets * threads)
        write(self.sysfs / "fs/cgroup")
        write(self.procfs / "sys/kernel/random", boot_id="first-boot")
        facts = "".join(f"{key}\t: {value}\n" for key, value in cpu.items())
        write(self.procfs, cpuinfo="\n".join(f"processor\t: {n}\n{facts}" for n in range(sockets * threads)))
        for n in range(sockets * threads):
            write(
                self.sysfs / f"devices/system/cpu/cpu{n}/topology", physical_package_id=n // threads, die_id=0
            )
        self.advance(0)

    def advance(self, seconds, load=0.0):
        """Move the clock on. `load` is from 0 to 1, for all CPUs or as {cpu: load}."""
        self.clock.seconds += seconds
        for n in range(len(self.busy_seconds)):
            self.busy_seconds[n] += seconds * (load.get(n, 0) if isinstance(load, dict) else load)
        rows = [("cpu ", sum(self.busy_seconds)), *((f"cpu{n}", s) for n, s in enumerate(self.busy_seconds))]
        lines = "".join(f"{name} {round(busy * 100)} 0 0 0 0 0 0 0 0 0\n" for name, busy in rows)
        write(self.procfs, new_stat=f"{lines}btime {round(self.clock.unix() - self.clock.seconds)}")
        (self.procfs / "new_stat").replace(self.procfs / "stat")

    def _link(self, kind, name, target):
        link = write(self.sysfs / kind) / name
        link.symlink_to(os.path.relpath(target, link.parent))

    def add_zone(self, zone_id, name, range_uj=INTEL_RANGE_UJ, start_uj=0, **files):
        """`zone_id` is such as `intel-rapl:0`, or `intel-rapl:0:1` for a zone inside that one."""
        parts = zone_id.split(":")
        nested = (":".join(parts[: depth + 1]) for depth in range(len(parts)))
        directory = self.sysfs.joinpath("devices/virtual/powercap", *nested)
        zone = Zone(write(directory, name=name, max_energy_range_uj=range_uj, **files), range_uj, start_uj)
        self._link("class/powercap", zone_id, directory)
        return zone

    def add_rapl(self, sockets=2):
        """A package and a dram zone for each socket, by device name."""
        zones = {}
        for n in range(sockets):
            zones[f"package-{n}"] = self.add_zone(f"intel-rapl:{n:x}", f"package-{n}")
            zones[f"dram-{n}"] = self.add_zone(f"intel-rapl:{n:x}:0", "dram", 65_712_999_613)
        return zones

    def add_pci_card(self, address="0000:3b:00.0", vendor="0x10de", **files):
        card = write(
            self.sysfs / "devices/pci0000:00" / address, vendor=vendor, **{"class": "0x030200"}, **files
        )
        self._link("bus/pci/devices", address, card)
        return card

    def add_hwmon(self, parent, **files):
        name = f"hwmon{len(list(self.sysfs.glob('class/hwmon/*')))}"
        directory = write(parent / "hwmon" / name, **files)
        (directory / "device").symlink_to("../..")
        self._link("class/hwmon", name, directory)
        return directory

    def add_power_meter(self, watts, oem_info=""):
        """An ACPI power meter. Returns its file of microwatts, for `set_number`."""
        number = len(list(self.sysfs.glob("devices/acpi/*")))
        device = write(
            self.sysfs / f"devices/acpi/ACPI000D:{number:02}", name="power_meter", power1_oem_info=oem_info
        )
        set_number(device / "power1_average", round(watts * 1e6))
        self.add_hwmon(device)
        return device / "power1_average"

    def add_amd_gpu(self, watts, device="0x74a1", power_file="power1_average", **files):
        """Returns its file of microwatts. The nth card is `renderD{128 + n}`, and `1000 + n` to KFD."""
        n = len(list(self.sysfs.glob("class/kfd/kfd/topology/nodes/*")))
        card = self.add_pci_card(f"0000:{0xC1 + n:x}:00.0", "0x1002", device=device, gpu_busy_percent=0)
        write(card / f"drm/renderD{128 + n}")
        node = self.sysfs / f"class/kfd/kfd/topology/nodes/{n + 1}"
        write(node, gpu_id=1000 + n, properties=f"simd_count 440\ndrm_render_minor {128 + n}")
        hwmon = self.add_hwmon(card, **{"name": "amdgpu", "power1_cap": 500_000_000} | files)
        set_number(hwmon / power_file, round(watts * 1e6))
        return hwmon / power_file


@contextlib.contextmanager
def repeating(action, every):
    stop = threading.Event()

    def repeat():
        while not stop.wait(every):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextlib.contextmanager
def drawing(watts_by_zone, every=0.01):
    """Keeps these zones counting in real time. The dict may be changed meanwhile."""
    last = time.monotonic()

    def count():
        nonlocal last
        seconds = time.monotonic() - last
        last += seconds
        for zone, watts in list(watts_by_zone.items()):
            zone.add_joules(watts * seconds)

    with repeating(count, every):
        yield
