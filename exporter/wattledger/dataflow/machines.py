"""Compute Engine's machine types, and what each draws under both power models.

Sizes and CPU platforms are from Google's machine-family pages (2026). Google does not say which platform a
worker got, so a series with several takes the one that Boavizta assumes.
"""

import re
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

from msgspec import Struct

from wattledger.dataflow import boavizta
from wattledger.vm_model import GENERATIONS, UNKNOWN_GENERATION


class MachineSeries(NamedTuple):
    generation: str
    threads_per_socket: int
    dimm_gb: int
    gb_per_vcpu: tuple[float, float, float] = (2, 4, 8)
    """For highcpu, standard and highmem."""
    curve: boavizta.Curve = boavizta.XEON_PLATINUM


_N1 = MachineSeries("Skylake", 56, 32, (0.9, 3.75, 6.5), boavizta.curve_for_tdp(165))
_CASCADE_LAKE = MachineSeries("Cascade Lake", 56, 32)
_SAPPHIRE_RAPIDS = MachineSeries("Sapphire Rapids", 112, 64)
SERIES = {
    "n1": _N1,
    "f1": _N1,
    "g1": _N1,
    "m1": _N1,
    "e2": _N1._replace(gb_per_vcpu=(1, 4, 8)),
    "n2": MachineSeries("Ice Lake", 72, 32, (1, 4, 8), boavizta.curve_for_tdp(300)),
    "m3": MachineSeries("Ice Lake", 72, 32, curve=boavizta.curve_for_tdp(300)),
    "n2d": MachineSeries("EPYC Rome", 128, 32, (1, 4, 8), boavizta.curve_for_tdp(240)),
    "n4": MachineSeries("Emerald Rapids", 120, 64),
    "m4": MachineSeries("Emerald Rapids", 120, 64),
    "n4a": MachineSeries("Arm", 72, 32),
    "n4d": MachineSeries("EPYC Turin", 192, 64),
    "t2a": MachineSeries("Arm", 64, 32, curve=boavizta.curve_for_tdp(180)),
    "t2d": MachineSeries("EPYC Milan", 60, 32),
    "c2": MachineSeries("Cascade Lake", 36, 32, curve=boavizta.XEON_GOLD),
    "c2d": MachineSeries("EPYC Milan", 128, 32),
    "c3": _SAPPHIRE_RAPIDS,
    "c3d": MachineSeries("EPYC Genoa", 192, 64),
    "c4": MachineSeries("Emerald Rapids", 120, 64, (2, 3.75, 7.75)),
    "c4a": MachineSeries("Arm", 72, 32),
    "c4d": MachineSeries("EPYC Turin", 192, 64, (1.875, 3.875, 7.875)),
    "h3": _SAPPHIRE_RAPIDS,
    "z3": _SAPPHIRE_RAPIDS,
    "m2": _CASCADE_LAKE,
    "a2": _CASCADE_LAKE,
    "a3": _SAPPHIRE_RAPIDS,
    "g2": _CASCADE_LAKE,
    "g4": MachineSeries("EPYC Turin", 192, 64, (2, 3.75, 8)),
}
_OTHER_SERIES = MachineSeries(UNKNOWN_GENERATION, 112, 64)
_CLASSES = ("highcpu", "standard", "highmem")
_LARGE_GB_PER_VCPU = {"megamem": 14.9, "hypermem": 21.2, "ultramem": 24}
# vCPUs shown, vCPUs reserved, and GB.
_SHARED_CORE = {
    "e2-micro": (2, 0.25, 1.0),
    "e2-small": (2, 0.5, 2.0),
    "e2-medium": (2, 1.0, 4.0),
    "f1-micro": (1, 0.2, 0.6),
    "g1-small": (1, 0.5, 1.7),
}
# vCPUs and GB for each GPU.
_PER_GPU = {
    "a2-highgpu": (12, 85),
    "a2-megagpu": (6, 85),
    "a2-ultragpu": (12, 170),
    "a3-highgpu": (26, 234),
    "a3-megagpu": (26, 234),
    "a3-edgegpu": (26, 234),
    "a3-ultragpu": (28, 369),
    "a4-highgpu": (28, 496),
}


class MachineType(Struct, frozen=True, dict=True):
    name: str
    series: MachineSeries
    vcpus: float
    reserved_vcpus: float
    """Fewer than `vcpus` on a shared core. Utilisation is a share of these."""
    memory_gb: float

    @property
    def has_gpu(self) -> bool:
        return bool(re.match(r"a\d|g[2-9]", self.name))

    @cached_property
    def idle_watts(self) -> tuple[float, float]:
        return self.watts(0)

    def watts(self, *loads: float) -> tuple[float, float]:
        """Sums one machine's power at each load, by Boavizta and by Cloud Carbon Footprint, without GPUs."""
        series, vcpus = self.series, self.reserved_vcpus
        sockets = vcpus / series.threads_per_socket
        curve = partial(boavizta.instance_watts, series.curve, sockets, self.memory_gb, series.dimm_gb)
        line = GENERATIONS[series.generation]
        return sum(map(curve, loads)), line.watts(vcpus * len(loads), sum(loads) / len(loads))


def assumed(memory_gb_per_vcpu: float | None) -> MachineType:
    """Returns one vCPU of Dataflow's long-time default, for a job whose workers cannot be seen."""
    return MachineType("n1 (assumed)", _N1, 1, 1, memory_gb_per_vcpu or _N1.gb_per_vcpu[1])


@lru_cache(maxsize=1024)
def find_machine(text: str) -> MachineType | None:
    """Parses a machine type. Returns None if the name does not tell its size."""
    name = text.strip().lower().rpartition("/")[2]
    full = re.sub(r"^custom-", "n1-custom-", name)
    series = SERIES.get(full.partition("-")[0], _OTHER_SERIES)
    if full in _SHARED_CORE:
        return MachineType(name, series, *_SHARED_CORE[full])
    if found := re.fullmatch(r"e2-custom-(micro|small|medium)-(\d{3,5})", full):
        return MachineType(name, series, *_SHARED_CORE[f"e2-{found[1]}"][:2], int(found[2]) / 1024)
    if found := re.fullmatch(r"[a-z]\d[a-z]?-custom-([1-9]\d{0,2})-(\d{3,8})(-ext)?", full):
        return MachineType(name, series, int(found[1]), int(found[1]), int(found[2]) / 1024)
    if (found := re.fullmatch(r"(\w+-\w+)-([1-9]\d?)g(-\w+)?", full)) and found[1] in _PER_GPU:
        vcpus, memory_gb = (int(found[2]) * each for each in _PER_GPU[found[1]])
        return MachineType(name, series, vcpus, vcpus, memory_gb)
    sizes = dict(zip(_CLASSES, series.gb_per_vcpu, strict=True)) | _LARGE_GB_PER_VCPU
    found = re.fullmatch(r"[a-z]\d[a-z]?-([a-z]+)-([1-9]\d{0,3})(-[a-z]+)*", full)
    if found and found[1] in sizes:
        return MachineType(name, series, int(found[2]), int(found[2]), int(found[2]) * sizes[found[1]])
    return None
