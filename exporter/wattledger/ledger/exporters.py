"""Tells which exporter each scrape target is, and which of two on one machine counts at each time."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count, pairwise

import msgspec
from msgspec import Struct
from sqlalchemy import select

from wattledger.ledger import rows, schema
from wattledger.ledger.journal import EpochKey, Journal
from wattledger.ledger.schema import ExporterRow
from wattledger.ledger.scrapes import Address, Target

Interval = tuple[float, float]

_GPU_UUID = re.compile(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_LEAST_SILENCE_SECONDS = 10
_MISSED_SCRAPES = 2.5
_LONGEST_INTERVAL = 120


class Unattributed(Struct):
    """Energy that the audit has booked, and will take back if its jobs turn up."""

    start: float
    end: float
    joules: float
    factor_set_id: int
    grid_zone: str


class KnownExporter(Struct):
    """One exporter's life, whatever addresses it has had."""

    id: int
    address: Address
    machine: str
    first_scrape: float
    last_scrape: float = 0.0
    scrape_interval: float = 0.0
    turns: list[Interval] = []
    """The times for which it speaks for its machine."""
    duplicate: bool = False
    """Another exporter speaks for its machine now."""
    device_joules: dict[str, float] = {}
    gap_seconds: float = 0.0
    shortfall_joules: float = 0.0
    """How much more its devices have grown than its jobs and `unattributed`."""
    unattributed: list[Unattributed] = []

    @property
    def turn_end(self) -> float:
        return self.turns[-1][1] if self.turns else -math.inf

    @staticmethod
    def of(row: ExporterRow) -> "KnownExporter":
        return msgspec.json.decode(row.details, type=KnownExporter)

    def row(self) -> ExporterRow:
        details = msgspec.json.encode(self).decode()
        return ExporterRow(
            self.id, self.address.node, self.machine, self.last_scrape, self.duplicate, details
        )


class Machine(Struct):
    exporters: list[KnownExporter] = []
    scraped: list[tuple[KnownExporter, Target]] = []

    def take_turns(self) -> None:
        """The exporter that spoke last goes on. Another takes over once that one has fallen silent."""
        self.scraped.sort(key=lambda pair: (-pair[0].turn_end, pair[0].first_scrape, pair[0].id))
        for exporter, target in self.scraped:
            times = target.times()
            if len(times) > 1:
                exporter.scrape_interval = min(_LONGEST_INTERVAL, max(b - a for a, b in pairwise(times)))
            speaker = max(self.exporters, key=lambda other: other.turn_end)
            silence = max(_LEAST_SILENCE_SECONDS, _MISSED_SCRAPES * speaker.scrape_interval)
            if not speaker.turns:
                exporter.turns.append((0, times[-1]))
            elif speaker is exporter:
                exporter.turns[-1] = exporter.turns[-1][0], max(exporter.turn_end, times[-1])
            elif times[-1] > speaker.turn_end + silence:
                exporter.turns.append((speaker.turn_end, times[-1]))
        end = self.turn_end
        for exporter, _ in self.scraped:
            exporter.duplicate = exporter.turn_end < end

    @property
    def turn_end(self) -> float:
        return max(exporter.turn_end for exporter in self.exporters)

    def turns_of_others(self, exporter: KnownExporter) -> list[Interval]:
        return sorted(turn for other in self.exporters if other is not exporter for turn in other.turns)


def outside(start: float, end: float, taken: Sequence[Interval]) -> Iterable[Interval]:
    """The parts of a time that none of the sorted intervals `taken` covers."""
    for taken_start, taken_end in taken:
        if taken_end >= start and taken_start < end:
            if taken_start > start:
                yield start, taken_start
            if taken_end >= end:
                return
            start = taken_end
    yield start, end


def identify(journal: Journal, targets: dict[Address, Target]) -> list[Machine]:
    """A target is the exporter whose epochs it shows, or else the one that last had its address."""
    table = schema.exporters.c
    machines: dict[str, Machine] = defaultdict(Machine)
    known: dict[int, KnownExporter] = {}
    for nodes in rows.chunks({address.node for address in targets}):
        same_machine = table.machine.in_(select(table.machine).where(table.node.in_(nodes)))
        for row in rows.load(journal.connection, schema.exporters, ExporterRow, same_machine):
            known[row.id] = KnownExporter.of(row)
    by_address = {exporter.address: exporter for exporter in known.values()}
    by_epoch: dict[EpochKey, KnownExporter] = {
        key: known[epoch.exporter_id] for key, epoch in journal.epochs.items() if epoch.exporter_id in known
    }
    new_ids = count(rows.next_id(journal.connection, schema.exporters))
    machine_of_gpu: dict[str, str] = {}
    merged: dict[int, Target] = {}
    # Known ones first, so that a newcomer finds the machine that has its GPUs.
    for address, target in sorted(
        targets.items(), key=lambda item: (item[0] not in by_address, item[1].times())
    ):
        gpus = [device for _, _, device in target.devices if _GPU_UUID.fullmatch(device)]
        exporter = next(filter(None, map(by_epoch.get, target.epochs)), None) or by_address.get(address)
        if exporter is None:
            named = f"{address.cluster}/{address.node or address.instance}"
            machine = next(filter(None, map(machine_of_gpu.get, gpus)), named)
            exporter = KnownExporter(next(new_ids), address, machine, target.times()[0])
            known[exporter.id] = exporter
        exporter.address = address
        by_epoch |= dict.fromkeys(target.epochs, exporter)
        machine_of_gpu |= dict.fromkeys(gpus, exporter.machine)
        if merged.setdefault(exporter.id, target) is not target:
            merged[exporter.id].merge(target)
    for exporter in known.values():
        machines[exporter.machine].exporters.append(exporter)
        if exporter.id in merged:
            machines[exporter.machine].scraped.append((exporter, merged[exporter.id]))
    return [machine for machine in machines.values() if machine.scraped]
