"""Takes updates to MLflow in the background, so that training never waits for the tracker."""

import logging
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread

from tracking.credentials import failure_of

logger = logging.getLogger(__name__)

Update = Callable[[], object]

SECONDS_BETWEEN_TRIES = 30.0


class Courier:
    """Updates arrive in order. Those made during an outage arrive after it.

    An update may be tried twice. `probe` is a call that fails only if the tracker is away.
    """

    def __init__(self, probe: Update) -> None:
        self.outage: str | None = None
        self._probe = probe
        self._has_refused = False
        self._updates: SimpleQueue[Update | None] = SimpleQueue()
        self._closing = Event()
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, update: Callable[..., object], *arguments: object) -> None:
        self._updates.put(partial(update, *arguments))

    def close(self, seconds: float | None = None) -> bool:
        """Delivers what is left, unless the tracker is away. False if that takes too long."""
        self._updates.put(None)
        self._closing.set()
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while (update := self._updates.get()) and self._deliver(update):
            pass

    def _deliver(self, update: Update) -> bool:
        while True:
            is_last_try = self._closing.is_set()
            if not failure_of(update):
                break
            if not (outage := failure_of(self._probe)):
                # Either the tracker has just come back, or it will never take this update.
                if (refusal := failure_of(update)) and not self._has_refused:
                    self._has_refused = True
                    logger.warning("MLflow did not take an update; training goes on. %s", refusal)
                break
            if not (self.outage or is_last_try):
                logger.warning("MLflow does not answer; training goes on. %s", outage)
            self.outage = outage
            if is_last_try:
                return False
            self._closing.wait(SECONDS_BETWEEN_TRIES)
        self.outage = None
        return True
