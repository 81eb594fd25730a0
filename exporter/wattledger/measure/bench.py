"""Measures work repeatedly: a callable over a data set, or commands."""

import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice, repeat
from numbers import Real
from operator import length_hint
from pathlib import Path
from shutil import which
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.grid import site_factor
from wattledger.host import Host
from wattledger.measure.archive import Archive
from wattledger.measure.builder import MeasurementBuilder
from wattledger.measure.cumulative import CumulativeEnergy, config_from
from wattledger.measure.frameworks import synchronise
from wattledger.measure.measurement import Measurement
from wattledger.measure.results import Iteration, Result, by_component, compare
from wattledger.meters import open_component_meters

T = TypeVar("T")
VERSUS = "--vs"


class BenchPlan(Struct, frozen=True):
    idle_time: float
    preheat: int
    max_iters: int | None
    tokens: float | None
    out: Path | None

    def __post_init__(self) -> None:
        if not 0 <= self.idle_time <= 86400:
            raise UserError("the idle time must be from 0 to 86400 seconds")
        if self.preheat < 0 or (self.max_iters is not None and self.max_iters < 1):
            raise UserError("preheat must be 0 or more, and max_iters 1 or more")
        if self.tokens is not None and not 0 < self.tokens < math.inf:
            raise UserError("tokens must be more than 0")


def bench(
    work: Callable[[T], object],
    data: Iterable[T],
    *,
    idle_time: float = 0,
    preheat: int = 0,
    max_iters: int | None = None,
    tokens: float | None = None,
    out: str | os.PathLike[str] | None = None,
    name: str | None = None,
    config_file: str | os.PathLike[str] | None = None,
    host: Host = Host(),  # noqa: B008  (it is frozen)
) -> Result:
    """Measure `work(item)` for each item, and print a summary. Items are fetched outside the windows.

    A number that `work` returns is its count of tokens; otherwise `tokens` is.
    Preheating repeats the first item.
    """
    plan = BenchPlan(idle_time, preheat, max_iters, tokens, Path(out) if out else None)
    name = name or getattr(work, "__name__", repr(work))
    return _BenchSession(plan, config_from(config_file), host).run([(name, work)], data, is_command=False)[0]


def bench_commands(
    words: Sequence[str], plan: BenchPlan, show_output: bool, config: Config, host: Host
) -> None:
    commands: list[list[str]] = [[]]
    for word in words:
        if word == VERSUS:
            commands.append([])
        else:
            commands[-1].append(word)
    for command in commands:
        if not command:
            raise UserError(f"{VERSUS} needs a command on each side")
        if not which(command[0]):
            tip = f". Give its words unquoted, and put {VERSUS} between commands" if " " in command[0] else ""
            raise UserError(f"cannot run {command[0]!r}: no such program{tip}")
    works = [(shlex.join(command), partial(_run_command, command, show_output)) for command in commands]
    session = _BenchSession(plan, config, host)
    first, *others = session.run(works, repeat(None, plan.max_iters or 1), is_command=True)
    for other in others:
        print(compare(first, other))


def _run_command(command: list[str], show_output: bool, _: None) -> None:
    with tempfile.TemporaryFile() as errors:
        stdout, stderr = (None, None) if show_output else (subprocess.DEVNULL, errors)
        try:
            code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr).returncode
        except OSError as error:
            raise UserError(f"cannot run {command[0]!r}: {error.strerror}") from None
        if code:
            errors.seek(max(0, errors.tell() - 2000))
            last_words = errors.read().decode(errors="replace")
            raise UserError(f"{shlex.join(command)} failed with exit code {code}\n{last_words}".strip())


class _BenchSession:
    def __init__(self, plan: BenchPlan, config: Config, host: Host) -> None:
        self._plan = plan
        self._archive = Archive(plan.out) if plan.out else None
        meters = open_component_meters(host, config.meters, threads=False)
        if not (counters := meters.working_counters()):
            raise UserError(" ".join(["no meter can be read.", *meters.faults().values()]))
        self._energy = CumulativeEnergy(host.clock, meters, counters)
        cards = dict(enumerate(counter for counter in counters if counter.device.component == "gpu"))
        self._builder = MeasurementBuilder(counters, cards, site_factor(config), approximate=False)

    def run(
        self, works: Sequence[tuple[str, Callable[[T], object]]], data: Iterable[T], is_command: bool
    ) -> list[Result]:
        plan = self._plan
        expected = min(filter(None, (length_hint(data), plan.max_iters)), default=None)
        items = islice(data, plan.max_iters)
        first = list(islice(items, 1))
        if not first:
            raise UserError("the data set is empty")
        results: list[Result] = []
        try:
            with _progress(expected) as show:
                show("measuring idle power", 0)
                idle_watts = self._idle_watts()
                show("preheating", 0)
                for _, work in list(works) * plan.preheat:
                    work(first[0])
                results += (self._begin(Result(name, is_command, idle_watts)) for name, _ in works)
                show("measuring", 0)
                # Commands take turns, so that a drift in temperature or load touches all alike.
                for done, item in enumerate(chain(first, items), 1):
                    for result, (_, work) in zip(results, works, strict=True):
                        self._iterate(result, partial(work, item))
                    show("measuring", done)
        finally:
            try:  # Save first, since printing fails if the pipe has closed.
                if self._archive:
                    for result in results:
                        self._archive.end(result, plan.tokens)
            finally:
                for result in results:
                    print(result)
        return results

    def _measure(self, work: Callable[[], Any]) -> tuple[Measurement, Any]:
        synchronise(self._builder.gpus)
        start = self._energy.open_window()
        try:
            value = work()
            synchronise(self._builder.gpus)
        finally:
            end = self._energy.close_window()
        return self._builder.measure(start, end), value

    def _idle_watts(self) -> dict[str, float]:
        if not self._plan.idle_time:
            return {}
        idle, _ = self._measure(partial(time.sleep, self._plan.idle_time))
        if idle.below_resolution or idle.incomplete:
            raise UserError("idle power could not be read: give it more time, a few seconds at least")
        return {component: joules / idle.time for component, joules in by_component(idle).items()}

    def _begin(self, result: Result) -> Result:
        if self._archive:
            settings = {
                "command" if result.is_command else "callable": result.name,
                "started": datetime.now(UTC).isoformat(timespec="seconds"),
                **asdict(self._plan),
                **{f"idle_{component}_watts": watts for component, watts in result.idle_watts.items()},
                **{counter.device.name: counter.device.description for counter in self._energy.counters},
            }
            self._archive.begin(result, settings)
        return result

    def _iterate(self, result: Result, work: Callable[[], object]) -> None:
        gross, value = self._measure(work)
        if isinstance(value, Generator | Coroutine | AsyncGenerator):
            raise UserError(
                f"{result.name} returned before doing its work: it is a generator or a coroutine. "
                "Pass a function that runs it to its end, with a loop or asyncio.run."
            )
        net = {
            component: joules - result.idle_watts.get(component, 0) * gross.time
            for component, joules in by_component(gross).items()
        }
        count = _count(value)
        iteration = Iteration(gross, net, self._plan.tokens if count is None else count)
        result.iterations.append(iteration)
        if self._archive:
            self._archive.add(result, iteration)


def _count(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        return None
    count = float(value)
    return int(count) if count.is_integer() else count


@contextmanager
def _progress(total: int | None) -> Iterator[Callable[[str, int], None]]:
    """Shows a progress bar. It is drawn only between windows, so that drawing is not measured."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    shown = "", 0.0
    with Progress(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=total)

        def show(stage: str, done: int) -> None:
            nonlocal shown
            if stage != shown[0] or time.monotonic() > shown[1] + 0.1:
                bar.update(task, description=stage, completed=done, refresh=True)
                shown = stage, time.monotonic()

        yield show
