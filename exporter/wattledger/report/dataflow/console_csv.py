"""A job's trace from a CSV file of time, workers and CPU utilisation, as read off the console."""

import re
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from wattledger import units
from wattledger.dataflow.machines import SERIES, MachineType, find_machine
from wattledger.dataflow.usage import DataflowJob, Minutes, Trace
from wattledger.errors import UserError
from wattledger.grid.yearly import find_region
from wattledger.periods import DAY, MINUTE
from wattledger.sheets import Column, Sheet, read_sheet

MAX_DAYS = 400
MAX_WORKERS = 100_000
# The console charts these beside the CPU, under the same words.
_NOT_ANOTHER_RESOURCE = r"^(?!.*(\bmem|\bram\b|[gt]pu|disk|network))"
_COLUMNS = (
    Column(
        "workers",
        (
            r"^(current |active )?workers?( count)?$",
            _NOT_ANOTHER_RESOURCE + r"(?!.*(cpu|utili|target)).*(worker|instance|machine|\bvms?\b)",
        ),
    ),
    Column(
        "CPU utilisation",
        (
            r"\bcpu\b.*(mean|average|avg)|(mean|average|avg).*\bcpu",
            _NOT_ANOTHER_RESOURCE + ".*utili",
            _NOT_ANOTHER_RESOURCE + r".*(\bcpu|load|usage)",
        ),
    ),
)
_Row = tuple[float, float, float | None]
"""Workers, their utilisation, and the row's own end if it gives one."""


def read_trace(
    path: Path, machine_type: str, region: str, cpu_unit: str | None, timezone: str
) -> tuple[Trace, list[str]]:
    """Reads a job from a file, and returns it with notes for the user."""
    machine = _machine(machine_type)
    region = re.sub(r"^gcp/|-[a-z]$", "", region.strip().lower())
    find_region(f"gcp/{region}", "--region")
    rows = _rows(read_sheet(path, _COLUMNS), machine, cpu_unit, timezone)
    starts = sorted(rows)
    steps = [after - before for before, after in pairwise(starts)] or [MINUTE]
    step, minutes = median_low(steps), Minutes()
    last_end = rows[starts[-1]][2]
    finish = last_end or starts[-1] + step
    if (last_end or starts[-1]) - starts[0] > MAX_DAYS * DAY:
        raise UserError(f"{path}: its times span more than the limit of {MAX_DAYS} days")
    for start, following in pairwise([*starts, finish]):
        workers, utilisation, own_end = rows[start]
        # 09:04 before 09:05 is an inclusive end, not a pause.
        end = own_end if own_end and following - own_end > MINUTE else following
        moment = start
        while workers and moment < end:
            minute = minutes[(int(moment // MINUTE) + 1) * MINUTE]
            minute.add(machine, workers * (min(end, minute.end) - moment) / MINUTE, utilisation)
            moment = minute.end
    if not minutes:
        raise UserError(f"{path}: no row has any workers")
    notes = [
        "The file gives one utilisation for all workers. If their loads differed, Boavizta's figure is high."
    ]
    if max(steps) > 5 * step and not last_end:
        notes.append(
            f"Its rows are up to {units.duration(max(steps))} apart; each was taken to last until the next."
        )
    job = DataflowJob(path.name, path.stem, "", region)
    return Trace(job, list(minutes.values()), region, {machine.name}, unmetered_gpus=machine.has_gpu), notes


def _machine(name: str) -> MachineType:
    machine = find_machine(name)
    if machine and machine.series in SERIES.values():
        return machine
    raise UserError(
        f"--machine-type: unknown type {name[:80]!r}; expected one such as n2-standard-4, e2-medium or "
        f"n2-custom-4-16384, in the series {', '.join(sorted(SERIES))}"
    )


def _rows(sheet: Sheet, machine: MachineType, cpu_unit: str | None, timezone: str) -> dict[float, _Row]:
    bursts = machine.vcpus / machine.reserved_vcpus
    loads = sheet.numbers("CPU utilisation", 105 * bursts)
    full = _full_load(sheet, max(load or 0 for load in loads), bursts, cpu_unit)
    rows: dict[float, _Row] = {}
    ends = sheet.times(timezone, "end") if "end" in sheet.cells else [None] * len(loads)
    columns = zip(sheet.times(timezone), ends, sheet.numbers("workers", MAX_WORKERS), loads, strict=True)
    for index, (moment, end, workers, load) in enumerate(columns):
        if end is not None and end <= moment:
            raise sheet.error(index, "the end is not after the start; write both in the same way")
        if workers is None or (workers and load is None):
            raise sheet.error(index, "workers or CPU utilisation is blank; fill it in, or remove the row")
        if (load or 0) > 1.05 * bursts * full:
            raise sheet.error(index, f"CPU utilisation {load:g} is not a fraction from 0 to 1")
        row = workers, (load or 0) / full, end
        if rows.setdefault(moment, row) != row:
            raise sheet.error(index, "an earlier line has other figures for this time")
    return rows


def _full_load(sheet: Sheet, highest: float, bursts: float, cpu_unit: str | None) -> float:
    """Returns 100 if the loads are percentages, and 1 if they are fractions."""
    heading, cells = sheet.headings["CPU utilisation"].lower(), sheet.cells["CPU utilisation"]
    if any("%" in cell for cell in cells):
        for index, cell in enumerate(cells if cpu_unit != "percent" else ()):
            if re.fullmatch(r"0?[.,]\d*[1-9]\d*", cell):
                raise sheet.error(
                    index, f"CPU utilisation {cell} may be a fraction; give it a % like the others"
                )
        return 100
    if cpu_unit:
        return 100 if cpu_unit == "percent" else 1
    if re.search(r"fraction|ratio|\b0 ?(-|\.\.|to) ?1\b", heading):
        return 1
    if re.search("%|percent|pct", heading) or not 0 < highest <= 1.05 * bursts:
        return 100
    raise UserError(
        f"{sheet.path}: the highest CPU utilisation, {highest:g}, could be {highest:.0%} or {highest:g}%; "
        "pass --cpu-unit fraction or --cpu-unit percent"
    )
