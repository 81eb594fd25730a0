"""`wattledger run`: runs a command and reports its energy, as `time` reports its time."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from wattledger.config import Config
from wattledger.errors import UserError
from wattledger.host import Host
from wattledger.measure import child
from wattledger.measure.command_meter import CommandMeter
from wattledger.measure.receipt import Receipt, make_receipt, receipt_text
from wattledger.measure.run_client import RunClient, cut_to_fit, missed_gpu_work

TICK_SECONDS = 1.0
_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}


def run(
    command: Sequence[str],
    job_name: str | None,
    json_file: Path | None,
    config: Config,
    host: Host,
    state_dir: Path,
    run_socket: str,
) -> NoReturn:
    job_name = job_name or Path(command[0]).name
    if json_file:
        _write(json_file, b"")
    runner = child.Child()
    # Measured here in any case, since an exporter may stop while the command runs.
    meter = CommandMeter(config, host, state_dir, runner.is_descendant)
    client = RunClient(run_socket, job_name)
    meter.begin()
    began = time.monotonic()
    try:
        code = runner.run(command, meter.tick, TICK_SECONDS)
    except (OSError, ValueError) as error:
        print(f"wattledger: cannot run {command[0]!r}: {getattr(error, 'strerror', error)}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError | ValueError) else 126)
    seconds, cpu_us = time.monotonic() - began, runner.cpu_us()
    own = meter.end(cpu_us, seconds)
    theirs = client.figures(child.pending_signal)
    receipt = make_receipt(
        cut_to_fit(theirs, own) if theirs else own,
        job_name=job_name,
        exit_code=code if code >= 0 else 128 - code,
        cpu_seconds=cpu_us / 1e6,
        source="exporter" if theirs else "local",
        registered=client.registered,
        notes=[*client.notes, *(missed_gpu_work(theirs, own) if theirs else meter.notes)],
    )
    _report(receipt, json_file)
    child.exit_as(code)


def _report(receipt: Receipt, json_file: Path | None) -> None:
    """Prints and saves the receipt. It never raises, so that the exit code stays the command's."""
    text = receipt_text(receipt)
    if json_file:
        try:
            _write(json_file, msgspec.json.format(msgspec.json.encode(receipt)) + b"\n")
        except UserError as error:
            text += f"wattledger: {error}\n"
    with suppress(OSError), open(2, "w", errors="replace", closefd=False) as stderr:
        stderr.write(text)


def _write(path: Path, data: bytes) -> None:
    """Writes to a file or a standard stream. Empty `data` only checks that it can be written."""
    stream = _STREAMS.get(str(path))
    try:
        with open(stream or path, "wb" if data else "ab", closefd=not stream) as file:
            file.write(data)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
