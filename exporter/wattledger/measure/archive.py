"""The `--out` folder: numbered runs, and a row of averages for each."""

import fcntl
import re
from collections.abc import Mapping
from pathlib import Path

from wattledger.errors import UserError
from wattledger.measure.csv_file import CsvFile
from wattledger.measure.results import Iteration, Result, by_component
from wattledger.tables import Cell, printable

VERBOSE_COLUMNS = (
    *("time(s)", "cpu_energy(J)", "gpu_energy(J)", "dram_energy(J)"),
    *("gross_cpu_energy(J)", "gross_gpu_energy(J)", "gross_dram_energy(J)", "tokens"),
)
AVERAGE_COLUMNS = (
    *("run", "total_time(s)", "avg_time(s)", "total_cpu_energy(J)", "avg_cpu_energy(J)"),
    *("total_gpu_energy(J)", "avg_gpu_energy(J)", "max_new_tokens"),
    *("total_dram_energy(J)", "avg_dram_energy(J)"),
    *("iterations", "avg_energy(J)", "stdev_energy(J)", "ci95_energy(J)", "avg_gross_energy(J)"),
    *("idle_power(W)", "energy_per_token(J)", "cpu_method", "name"),
)


class Archive:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._averages = CsvFile(folder / "energy_averages.csv", AVERAGE_COLUMNS)
        self._verbose: dict[int | None, CsvFile] = {}

    def begin(self, result: Result, settings: Mapping[str, object]) -> None:
        try:
            result.run = self._new_number()
            lines = "".join(f"{key}: {printable(str(value))}\n" for key, value in settings.items())
            (self._folder / f"{result.run}/run_cfg.txt").write_text(lines, "utf-8", "replace")
        except OSError as error:
            raise UserError(f"cannot write {error.filename or self._folder}: {error.strerror}") from None
        path = self._folder / f"{result.run}/energy_verbose.csv"
        self._verbose[result.run] = CsvFile(path, VERBOSE_COLUMNS)

    def add(self, result: Result, iteration: Iteration) -> None:
        """Writes an iteration at once, so that it survives a kill."""
        gross = by_component(iteration.gross)
        row = (iteration.gross.time, *_cells(iteration.net), *_cells(gross), iteration.tokens)
        self._verbose[result.run].append(_rounded(row))

    def end(self, result: Result, max_new_tokens: float | None) -> None:
        if not (count := len(result.iterations)):
            return

        def total_and_mean(component: str, absent: Cell) -> tuple[Cell, Cell]:
            if component not in result.iterations[0].net:
                return absent, absent
            total = sum(iteration.net[component] for iteration in result.iterations)
            return total, total / count

        seconds, energy = result.time.mean, result.energy
        counts = (iteration.tokens for iteration in result.iterations if iteration.tokens is not None)
        row = (
            *(result.run, seconds * count, seconds, *total_and_mean("cpu", 0), *total_and_mean("gpu", 0)),
            *(max_new_tokens or max(counts, default=None), *total_and_mean("dram", None), count),
            *(energy.mean, energy.spread, energy.margin, result.gross_energy.mean),
            sum(result.idle_watts.values()) if result.idle_watts else None,
            *(result.joules_per_token, result.iterations[0].gross.methods.get("cpu"), result.name),
        )
        self._averages.append(_rounded(row))

    def _new_number(self) -> int:
        """Returns a run number above both runs.txt and every folder, since either may have been deleted."""
        with (self._folder / "runs.txt").open("a+", errors="replace") as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            counter.seek(0)
            noted = re.findall(r"[0-9]+", counter.read(100).replace("\0", ""))
            folders = [entry.name for entry in self._folder.iterdir() if re.fullmatch("[0-9]+", entry.name)]
            number = max(map(int, noted + folders), default=0) + 1
            (self._folder / str(number)).mkdir()
            counter.truncate(0)
            counter.write(f"{number}\n")
        return number


def _cells(joules: Mapping[str, float]) -> tuple[Cell, ...]:
    return joules.get("cpu", 0), joules.get("gpu", 0), joules.get("dram")


def _rounded(row: tuple[Cell, ...]) -> list[Cell]:
    return [round(cell, 9) if isinstance(cell, float) else cell for cell in row]
