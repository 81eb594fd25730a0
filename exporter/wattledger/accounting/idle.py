"""Each device's idle power: configured, else calibrated, else learned from quiet periods, else a default."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from wattledger.config.schema import IdleConfig
from wattledger.config.section import Watts
from wattledger.errors import UserError
from wattledger.records import UJ_PER_JOULE, Device, GpuUse, IdleMethod

WINDOW_SECONDS = 30.0
WINDOWS_KEPT = 10
CALIBRATION_FILE = "calibration.json"


class Baseline(Struct, frozen=True, gc=False):
    watts: float
    method: IdleMethod


def is_quiet(device: Device, use: GpuUse | None, busy_us: Mapping[int, int], seconds: float) -> bool:
    """Whether nothing worked on the device for `seconds`, in which each CPU was busy for `busy_us`."""
    if device.component == "gpu":
        return use is not None and not use.utilisation and not use.all_pids()
    if not busy_us:
        return False
    cpus = device.cpus or busy_us.keys()
    # The limit is half a core at most, because 5 % of a large socket is a whole job.
    return sum(busy_us.get(cpu, 0) for cpu in cpus) <= min(0.5, 0.05 * len(cpus)) * seconds * 1e6


def read_calibration(state_dir: Path) -> dict[str, float]:
    path = f"{state_dir}/{CALIBRATION_FILE}"  # read at every tick, where pathlib's cost shows
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=dict[str, Watts])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"cannot read {path}: {error}") from None


def write_calibration(state_dir: Path, watts: Mapping[str, float]) -> None:
    draft = state_dir / f"{CALIBRATION_FILE}.new"
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(watts)))
        draft.chmod(0o644)  # root may calibrate for an exporter that is not root
        draft.replace(state_dir / CALIBRATION_FILE)
    except OSError as error:
        raise UserError(f"cannot save to {state_dir}: {error.strerror}. Set --state-dir.") from None


class _LearningWindow(Struct):
    energy_uj: int = 0
    seconds: float = 0.0
    quiet_seconds: float = 0.0


class Baselines:
    def __init__(
        self,
        config: IdleConfig,
        calibrated: Mapping[str, float] | None = None,
        learned: Mapping[str, list[float]] | None = None,
    ) -> None:
        self._configured = {"gpu": config.gpu_watts, "cpu": config.cpu_watts, "dram": config.dram_watts}
        self.calibrated = calibrated or {}
        self.learned = dict(learned or {})
        """The mean power of each device's latest quiet windows."""
        self._windows: dict[str, _LearningWindow] = {}

    def of(self, device: Device) -> Baseline:
        if (watts := self._configured.get(device.component)) is not None:
            return Baseline(watts * device.socket_share, "configured")
        if device.has_measured_idle:
            if device.name in self.calibrated:
                return Baseline(self.calibrated[device.name], "calibrated")
            if device.name in self.learned:
                # Take the lowest, since a device that is still hot from a job draws more.
                return Baseline(min(self.learned[device.name]), "learned")
        return Baseline(device.default_idle_watts, "default")

    def observe(self, device: Device, energy_uj: int, seconds: float, quiet: bool) -> None:
        if not device.has_measured_idle:
            return
        window = self._windows.setdefault(device.name, _LearningWindow())
        window.energy_uj += energy_uj
        window.seconds += seconds
        if quiet:
            window.quiet_seconds += seconds
        if window.seconds < WINDOW_SECONDS:
            return
        del self._windows[device.name]
        watts = window.energy_uj / UJ_PER_JOULE / window.seconds
        history = self.learned.get(device.name, [])
        # A busy window can only lower the baseline. A window with no energy means a stuck counter.
        too_high = watts < min(history, default=device.default_idle_watts)
        if watts > 0 and (window.quiet_seconds == window.seconds or too_high):
            self.learned[device.name] = [*history, round(watts, 3)][-WINDOWS_KEPT:]
