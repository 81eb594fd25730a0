"""Logs once when a source fails, with the remedy, and once when it is back."""

import logging
from collections.abc import Iterable

from wattledger.records import Health

log = logging.getLogger("wattledger")


class HealthLog:
    def __init__(self) -> None:
        self._down: set[str] = set()

    def update(self, sources: Iterable[Health]) -> None:
        for health in sources:
            if health.state == "down" and health.source not in self._down:
                self._down.add(health.source)
                log.warning("%s is down: %s. %s", health.source, health.detail.rstrip("."), health.remedy)
            elif health.state != "down" and health.source in self._down:
                self._down.remove(health.source)
                log.info("%s is no longer down", health.source)
