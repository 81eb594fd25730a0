"""A VM's share of a whole server: watts per vCPU by CPU generation, linear in load. Pure arithmetic.

The coefficients are Cloud Carbon Footprint's (Apache-2.0; ccf-coefficients of April 2026, and the
application's of March 2024 for Haswell, older CPUs and the unknown one). They are SPECpower wall watts per
thread, so memory, fans and power supplies are already in them.
"""

from typing import NamedTuple


class VcpuPower(NamedTuple):
    idle_watts: float
    full_watts: float

    def watts(self, vcpus: float, utilisation: float) -> float:
        """`utilisation` is from 0 to 1."""
        return self.joules(vcpus, vcpus * utilisation)

    def joules(self, vcpu_seconds: float, busy_seconds: float) -> float:
        return self.idle_watts * vcpu_seconds + (self.full_watts - self.idle_watts) * busy_seconds


UNKNOWN_GENERATION = "unknown"
GENERATIONS = {
    "Sandy Bridge": VcpuPower(2.17, 8.58),
    "Ivy Bridge": VcpuPower(3.04, 8.25),
    "Haswell": VcpuPower(1.00, 4.74),
    "Broadwell": VcpuPower(0.713, 3.386),
    "Skylake": VcpuPower(0.613, 3.868),
    "Cascade Lake": VcpuPower(0.690, 3.755),
    "Ice Lake": VcpuPower(0.767, 3.652),
    "Sapphire Rapids": VcpuPower(1.036, 4.062),
    "Emerald Rapids": VcpuPower(0.814, 4.382),
    "EPYC Naples": VcpuPower(0.82, 2.55),
    "EPYC Rome": VcpuPower(0.474, 1.575),
    "EPYC Milan": VcpuPower(0.456, 1.834),
    "EPYC Genoa": VcpuPower(0.739, 2.196),
    UNKNOWN_GENERATION: VcpuPower(0.68, 4.11),
}
# With no trustworthy figure of their own, these borrow their nearest relative's.
BORROWED = {"Granite Rapids": "Emerald Rapids", "EPYC Turin": "EPYC Genoa", "Arm": "EPYC Rome"}
GENERATIONS |= {generation: GENERATIONS[lender] for generation, lender in BORROWED.items()}

_INTEL_MODELS = {
    0x2D: "Sandy Bridge",
    0x3E: "Ivy Bridge",
    0x3C: "Haswell",
    0x3F: "Haswell",
    0x3D: "Broadwell",
    0x4F: "Broadwell",
    0x56: "Broadwell",
    0x55: "Skylake",
    0x6A: "Ice Lake",
    0x6C: "Ice Lake",
    0x86: "Ice Lake",  # as QEMU's Icelake-Server numbers it
    0x8F: "Sapphire Rapids",
    0xCF: "Emerald Rapids",
    0xAD: "Granite Rapids",
    0xAE: "Granite Rapids",
}


def generation_of(vendor: str, family: int, model: int, stepping: int) -> str:
    """From CPUID's numbers, since hypervisors hide the CPU's name."""
    if vendor == "GenuineIntel" and family == 6:
        if model == 0x55 and stepping >= 5:
            return "Cascade Lake"
        return _INTEL_MODELS.get(model, UNKNOWN_GENERATION)
    if vendor == "AuthenticAMD" and family == 0x17:
        return "EPYC Naples" if model < 0x30 else "EPYC Rome"
    if vendor == "AuthenticAMD" and family == 0x19:
        return "EPYC Milan" if model < 0x10 or 0x20 <= model < 0x60 else "EPYC Genoa"
    if vendor == "AuthenticAMD" and family >= 0x1A:
        return "EPYC Turin"
    return UNKNOWN_GENERATION
