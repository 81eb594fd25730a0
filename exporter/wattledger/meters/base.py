"""What a source of joules is made of."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar

from wattledger.config.meters import MetersConfig
from wattledger.host import Clock, Host
from wattledger.records import UJ_PER_JOULE, Device, GpuUse

REST_OF_SERVER = frozenset({"rest of the server"})
_BACK_TO_BACK_SECONDS = 1e-4
_GPU_IDLE_PART_OF_LIMIT = 0.14


class MeterError(Exception):
    """Something that should work does not."""

    def __init__(self, detail: str, remedy: str = "") -> None:
        super().__init__(detail)
        self.remedy = remedy


class AbsentError(MeterError):
    """This machine has no such meter, which is no fault."""


class EnergyCounter:
    """One device's energy. Reading is direct and cheap, and raises when it fails."""

    def __init__(self, device: Device, origin: str, covers: frozenset[str] = frozenset()) -> None:
        self.device = device
        self.origin = origin
        self.covers = covers
        """What it counts that another source might count too."""

    def read_uj(self) -> int:
        raise NotImplementedError

    def read_watts(self) -> float | None:
        """The power now, where the device tells it."""
        return None

    def use(self) -> GpuUse | None:
        return None

    def settle(self, deadline: float) -> None:
        """Wait for work in the background, until this `time.monotonic()` at most."""

    def close(self) -> None:
        pass


class UnreadableGpu(EnergyCounter):
    """Holds the place of a GPU that would not even give its name, so that it is reported."""

    def __init__(self, name: str, error: Exception) -> None:
        super().__init__(Device("gpu", name, "counter", "", 0, 0), "")
        self._error = error

    def read_uj(self) -> int:
        raise self._error.with_traceback(None)


class MeterSource:
    """One kind of meter."""

    name: ClassVar[str]
    remedy: ClassVar[str] = ""
    """For a failure that brings no remedy of its own."""
    slow_to_find: ClassVar[bool] = False
    slow_to_read: ClassVar[bool] = False
    """Calls that can block are made in threads: one for `find`, and one for each counter."""
    rejected: int | None = None
    """How many impossible readings it has given, for a source that judges them itself."""

    def __init__(self, host: Host, config: MetersConfig) -> None:
        self.host = host
        self.config = config

    def find(self) -> list[EnergyCounter]:
        """Called again from time to time. Raises `AbsentError` rather than return nothing."""
        raise NotImplementedError

    def explain(self, error: Exception) -> MeterError:
        if isinstance(error, MeterError):
            return error
        return MeterError(str(error) or type(error).__name__, self.remedy)

    def close(self) -> None:
        pass


class Integral:
    """Energy from power readings, by the trapezoid rule. The time around a failure is left out."""

    def __init__(self, clock: Clock, counter: EnergyCounter, read_watts: Callable[[], float]) -> None:
        self._clock = clock
        self._counter = counter
        self._read_watts = read_watts
        self._last: tuple[float, float] | None = None
        self._joules = 0.0

    def read_uj(self) -> int:
        try:
            watts, now = self._read_watts(), self._clock.now().awake
        except Exception:
            # With a new origin that time is a gap, and does not pass for one of no power.
            self._last, self._counter.origin = None, new_origin()
            raise
        if last := self._last:
            self._joules += (now - last[0]) * (watts + last[1]) / 2
        self._last = now, watts
        return round(self._joules * UJ_PER_JOULE)


class NumberFile:
    """A sysfs attribute, held open: that costs a tenth of opening it for each read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = -1
        self._value = self._read_at = 0.0

    def read(self) -> int:
        if not (held := self._descriptor >= 0):
            self._descriptor = os.open(self.path, os.O_RDONLY)
        try:
            value = int(os.pread(self._descriptor, 32, 0))
        except (OSError, ValueError) as error:
            self.close()
            raise OSError(f"{self.path}: {getattr(error, 'strerror', 'not a number')}") from None
        now = time.monotonic()
        if held and value == self._value and now - self._read_at > _BACK_TO_BACK_SECONDS:
            self.close()  # A file that has been replaced would go on giving its last value.
            return self.read()
        self._value, self._read_at = value, now
        return value

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class PowerFileCounter(EnergyCounter):
    """A device that gives only its power, in a file of microwatts."""

    def __init__(self, clock: Clock, device: Device, file: NumberFile, covers: frozenset[str]) -> None:
        super().__init__(device, new_origin(), covers)
        self._file = file
        self._integral = Integral(clock, self, self.read_watts)

    def read_uj(self) -> int:
        return self._integral.read_uj()

    def read_watts(self) -> float:
        watts = self._file.read() / 1e6
        if not 0 < watts <= self.device.max_watts:
            raise OSError(f"{self._file.path}: an impossible reading")
        return watts

    def close(self) -> None:
        self._file.close()


def gpu_watts(limit_watts: float) -> tuple[float, float]:
    """A card's ceiling and usual idle power, from its power limit (0 if unknown)."""
    limit_watts = limit_watts or 400
    return max(4 * limit_watts, 1000), round(_GPU_IDLE_PART_OF_LIMIT * limit_watts)


def gpu_limit_watts(device: Device) -> float:
    """The power limit that `gpu_watts` was given, to within a few watts."""
    return device.default_idle_watts / _GPU_IDLE_PART_OF_LIMIT


def hwmons(sysfs: Path, name: str) -> Iterator[Path]:
    """The folders of a hwmon driver. Older drivers keep their files one level down, in `device`."""
    for hwmon in sorted(sysfs.glob("class/hwmon/hwmon*")):
        yield from (folder for folder in (hwmon, hwmon / "device") if attribute(folder / "name") == name)


def attribute(path: Path) -> str:
    """An optional sysfs attribute; empty if the driver does not give it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def new_origin() -> str:
    return os.urandom(8).hex()


def counted_by_other(counted_by: dict[str, str], counter: EnergyCounter, source: str) -> str:
    """The other source, if any, that counts something that this counter covers."""
    return next((counted_by[part] for part in counter.covers if counted_by.get(part, source) != source), "")
