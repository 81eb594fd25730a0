"""What a window measured."""

from msgspec import Struct

from wattledger.records import JOULES_PER_KWH, EmissionFactor


class Measurement(Struct, frozen=True):
    """Seconds and joules. Energies are those of whole devices, whoever used them."""

    time: float
    gpu_energy: dict[int, float]
    cpu_energy: float | None
    """None where a GPU's counter already covers the CPU."""
    dram_energy: float | None
    """None where memory has no meter of its own."""
    methods: dict[str, str]
    """For `cpu`, `dram`, `gpu0` and so on: `counter`, `integrated`, `approximated` or `modelled`."""
    below_resolution: tuple[str, ...]
    """Those whose counter moves too seldom for so short a window."""
    incomplete: tuple[str, ...]
    """Those whose meter failed or was reset during the window."""
    factor: EmissionFactor

    @property
    def total_energy(self) -> float:
        """GPUs, CPU and DRAM together. In Zeus it is the GPUs alone."""
        return sum(self.gpu_energy.values()) + (self.cpu_energy or 0) + (self.dram_energy or 0)

    @property
    def kwh(self) -> float:
        return self.total_energy / JOULES_PER_KWH

    @property
    def grams(self) -> float:
        return self.factor.grams(self.kwh)
