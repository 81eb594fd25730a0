"""Reads a `Machine`'s meters tick by tick, as the exporter does, and keeps the joules."""

from collections import Counter

from wattledger.accounting.deltas import Checkpoints
from wattledger.config.meters import MetersConfig
from wattledger.meters import open_meters


class Metering:
    def __init__(self, machine, **config):
        self.machine = machine
        self.meter = open_meters(machine.host, MetersConfig(**config))
        self.joules = Counter()
        self.readings = {}
        self._checkpoints = Checkpoints()
        self._seen = set()
        self.meter.settle(30)
        self.tick(0)

    def tick(self, seconds=5, load=0.0, settle=True):
        """The joules of this tick, by device."""
        self.machine.advance(seconds, load)
        readings = self.meter.read()
        self.readings = {reading.device.name: reading for reading in readings}
        steps = zip(self.readings, self._checkpoints.advance(readings), strict=True)
        joules = {name: step.energy_uj / 1e6 for name, step in steps if name in self._seen}
        self._seen.update(self.readings)
        self.joules.update(joules)
        if settle:
            self.meter.settle(30)
        return joules

    @property
    def health(self):
        return {health.source: health for health in self.meter.health()}

    @property
    def down(self):
        return {source for source, health in self.health.items() if health.state == "down"}

    @property
    def methods(self):
        return {name: reading.device.method for name, reading in self.readings.items()}
