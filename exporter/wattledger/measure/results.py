"""A benchmark's iterations, and what they say."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from wattledger import units
from wattledger.measure import stats
from wattledger.measure.measurement import Measurement
from wattledger.records import JOULES_PER_KWH
from wattledger.tables import printable

COMPONENTS = ("cpu", "gpu", "dram")


def by_component(measurement: Measurement) -> dict[str, float]:
    """Returns the joules of the components that have a meter."""
    gpu = sum(measurement.gpu_energy.values()) if measurement.gpu_energy else None
    amounts = zip(COMPONENTS, (measurement.cpu_energy, gpu, measurement.dram_energy), strict=True)
    return {component: joules for component, joules in amounts if joules is not None}


class Iteration(Struct, frozen=True):
    gross: Measurement
    net: dict[str, float]
    """Joules by component, less idle if that was measured. Noise can make one negative."""
    tokens: float | None


class Result(Struct):
    name: str
    is_command: bool
    idle_watts: dict[str, float]
    iterations: list[Iteration] = []
    run: int | None = None
    """Its folder's number, if it was saved."""

    @property
    def time(self) -> stats.Estimate:
        return stats.estimate([iteration.gross.time for iteration in self.iterations])

    @property
    def energy(self) -> stats.Estimate:
        """Joules an iteration, net of idle."""
        return stats.estimate([sum(iteration.net.values()) for iteration in self.iterations])

    @property
    def gross_energy(self) -> stats.Estimate:
        return stats.estimate([iteration.gross.total_energy for iteration in self.iterations])

    @property
    def joules_per_token(self) -> float | None:
        """Total energy over total tokens. A mean of ratios would give short iterations too much weight."""
        counted = [iteration for iteration in self.iterations if iteration.tokens is not None]
        tokens = sum(iteration.tokens or 0 for iteration in counted)
        return sum(sum(iteration.net.values()) for iteration in counted) / tokens if tokens else None

    def how(self, component: str) -> str:
        methods = self.iterations[0].gross.methods.items()
        return "modelled" if (component, "modelled") in methods else "measured"

    def __str__(self) -> str:
        count = len(self.iterations)
        title = f"{printable(self.name)}: {count} iteration{'' if count == 1 else 's'}"
        title += f", saved as run {self.run}" if self.run else ""
        return "\n  ".join([title, *(self._lines() if count else ())])

    def _lines(self) -> Iterator[str]:
        yield f"{'whole machine':<18}{'mean':>10}{'spread':>10}   95 % interval"
        yield _line("time", self.time, units.duration)
        for component in self.iterations[0].net:
            energy = stats.estimate([iteration.net[component] for iteration in self.iterations])
            yield _line(f"{component} ({self.how(component)})", energy, units.joules)
        yield _line("total above idle" if self.idle_watts else "total", self.energy, units.joules)
        if self.idle_watts:
            yield _line("total with idle", self.gross_energy, units.joules)
            yield f"Idle power, subtracted above: {units.watts(sum(self.idle_watts.values()))}."
        kwh, factor = self.energy.mean / JOULES_PER_KWH, self.iterations[0].gross.factor
        yield f"{kwh:.3g} kWh and {factor.grams(kwh):.3g} gCO2e ({factor.grid_zone}) an iteration."
        if (per_token := self.joules_per_token) is not None:
            yield f"{per_token:.4g} J per token{', including start-up' if self.is_command else ''}."
        if any(iteration.gross.below_resolution for iteration in self.iterations):
            yield "Some iterations were shorter than a counter's step: trust only the mean of many."
        if any(iteration.gross.incomplete for iteration in self.iterations):
            yield "A meter failed or was reset, so some energy is missing."


def _line(title: str, estimate: stats.Estimate, unit: Callable[[float], str]) -> str:
    line = f"{title:<18}{unit(estimate.mean):>10}"
    if estimate.spread is None or estimate.margin is None:
        return line
    low, high = estimate.mean - estimate.margin, estimate.mean + estimate.margin
    return f"{line}{unit(estimate.spread):>10}   {unit(low)} to {unit(high)}"


def compare(first: Result, second: Result) -> str:
    """Describes the second's energy and time as multiples of the first's, and whether that is noise."""
    lines = [f"{printable(second.name)}, against {printable(first.name)}:"]
    for title, a, b in (("energy", first.energy, second.energy), ("time", first.time, second.time)):
        found = stats.compare(a, b)
        ratio = "no ratio, as the first is not clearly above zero"
        if found.ratio is not None:
            ratio = f"{found.ratio:.3g}x" + ("" if found.margin is None else f" ± {found.margin:.2g}")
        verdict = "more than noise" if found.significant else "within noise"
        if min(a.count, b.count) < 2:
            verdict = "too few iterations to judge"
        lines.append(f"{title}: {ratio}; {verdict}")
    return "\n  ".join(lines)
