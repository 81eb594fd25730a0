"""Runs one loop in a thread, so that its faults and delays do not affect the other loops."""

import logging
import threading
from collections.abc import Callable

from wattledger.backoff import Backoff
from wattledger.collector.loop import Loop, Step
from wattledger.errors import UserError
from wattledger.host import Clock
from wattledger.records import Health

STUCK_SECONDS = 1800

log = logging.getLogger("wattledger")


class Runner(threading.Thread):
    def __init__(
        self, loop: Loop, before: "Runner | None", changed: Callable[[], None], clock: Clock
    ) -> None:
        """`before` ran the loop of this name until a reload. `changed` is called after each step."""
        super().__init__(name=loop.name, daemon=True)
        self.shown: Step = before.shown if before else Step(0)
        self.step_seconds: float | None = None
        self.stop = threading.Event()
        self._backoff = Backoff(first_seconds=1, longest_seconds=60)
        self._loop, self._before, self._changed, self._clock = loop, before, changed, clock
        self._fault: Health | None = None
        self._step_began: float | None = clock.now().awake

    def health(self) -> list[Health]:
        began, fault = self._step_began, self._fault
        if began is not None and self._clock.now().awake - began > STUCK_SECONDS:
            fault = Health(self.name, "down", "its loop is stuck", "Restart the collector.")
        others = [health for health in self.shown.health if not fault or health.source != fault.source]
        return [*others, fault] if fault else others

    def run(self) -> None:
        if self._before:
            self._before.join()
            self._before = None
        pause = 0.0
        try:
            while not self.stop.wait(pause):
                began = self._step_began = self._clock.now().awake
                pause = self._step()
                self.step_seconds = self._clock.now().awake - began
                log.debug("a step of the %s loop took %.3f s", self.name, self.step_seconds)
                self._step_began = None
                self._changed()
        finally:
            self._loop.close()

    def _step(self) -> float:
        try:
            self.shown, self._fault = self._loop.step(), None
            self._backoff.reset()
            return self.shown.pause_seconds
        except UserError as error:
            fault = Health(self.name, "down", str(error))
        except Exception as error:
            fault = Health(self.name, "down", f"unexpected {type(error).__name__}", "Please report this bug.")
            if fault != self._fault:
                log.exception("the %s loop failed", self.name)
        self._fault = fault
        return self._backoff.fail()
