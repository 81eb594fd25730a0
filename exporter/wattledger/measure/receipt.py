"""What `wattledger run` reports, for people and as JSON."""

from typing import Any, Literal

from msgspec import Struct, field

from wattledger import units
from wattledger.records import JOULES_PER_KWH, UJ_PER_JOULE, EmissionFactor
from wattledger.runs import Figures
from wattledger.tables import printable


class ReceiptEnergy(Struct):
    joules: float
    above_idle_joules: float
    measured_joules: float
    modelled_joules: float
    kwh: float
    grams: float
    joules_by_component: dict[str, float]
    above_idle_joules_by_component: dict[str, float]


class Receipt(Struct):
    job_name: str
    exit_code: int
    seconds: float
    cpu_seconds: float
    source: Literal["exporter", "local"]
    registered: bool
    command: ReceiptEnergy
    machine: ReceiptEnergy
    methods: dict[str, str]
    factor: EmissionFactor = field(name="tariff")
    notes: list[str]


def make_receipt(figures: Figures, job_name: str, **facts: Any) -> Receipt:
    methods: dict[str, str] = {component: part.method for component, part in figures.parts.items()}

    def energy(amounts_uj: dict[str, tuple[int, int]]) -> ReceiptEnergy:
        active = {name: (total - idle) / UJ_PER_JOULE for name, (total, idle) in amounts_uj.items()}
        whole = {name: total / UJ_PER_JOULE for name, (total, _) in amounts_uj.items()}
        measured = sum(joules for name, joules in whole.items() if methods[name] != "modelled")
        modelled = sum(joules for name, joules in whole.items() if methods[name] == "modelled")
        both = measured + modelled
        kwh = both / JOULES_PER_KWH
        grams = figures.factor.grams(kwh)
        return ReceiptEnergy(both, sum(active.values()), measured, modelled, kwh, grams, whole, active)

    parts = figures.parts.items()
    return Receipt(
        job_name=job_name.encode(errors="replace").decode(),
        seconds=figures.seconds,
        command=energy({name: (part.command_uj, part.command_idle_uj) for name, part in parts}),
        machine=energy({name: (part.machine_uj, part.machine_idle_uj) for name, part in parts}),
        methods=methods,
        factor=figures.factor,
        **facts,
    )


def receipt_text(receipt: Receipt) -> str:
    command, machine, factor = receipt.command, receipt.machine, receipt.factor
    columns = command.joules_by_component, machine.above_idle_joules_by_component, machine.joules_by_component
    rows: list[tuple[str, ...]] = [("", "command", "machine above idle", "whole machine")]
    # Measured figures come first, and the two kinds are added only in the total.
    for name, method in sorted(receipt.methods.items(), key=lambda pair: pair[1] == "modelled"):
        how = "modelled" if method == "modelled" else "measured"
        rows.append((f"{name} ({how})", *(units.joules(column[name]) for column in columns)))
    totals = command.joules, machine.above_idle_joules, machine.joules
    rows += [
        ("total", *map(units.joules, totals)),
        ("kWh", *(f"{joules / JOULES_PER_KWH:.3g}" for joules in totals)),
        ("gCO2e", *(f"{factor.grams(joules / JOULES_PER_KWH):.3g}" for joules in totals)),
    ]
    times = f"{units.duration(receipt.seconds)}, {units.duration(receipt.cpu_seconds)} of CPU time"
    title = f"{receipt.job_name}: {times}" + (f", exit code {receipt.exit_code}" if receipt.exit_code else "")
    lines = [
        *("{:<16}{:>10}{:>21}{:>16}".format(*row) for row in rows),
        f"Carbon at {factor.grams_per_kwh:g} g/kWh ({factor.grid_zone}), PUE {factor.pue:g}."
        + (" Set grid.zone for your own grid." if factor.origin == "guess" else ""),
    ]
    if not receipt.methods:
        lines = ["No meter can be read, so its energy is unknown."]
    elif receipt.source == "exporter":
        lines.append("These figures are the exporter's, where the command is a job.")
    return "".join(f"{printable(line)}\n" for line in ("", title, *lines, *receipt.notes))
