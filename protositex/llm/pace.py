"""Holds all the threads of a run to one rate limit."""

import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 60.0


class Stopped(Exception):
    """The run has ended, so a thread that was waiting must send nothing more."""


class Pace:
    def __init__(self, requests_per_minute: float | None) -> None:
        self.gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self.next_start = -math.inf
        self.lock = threading.Lock()
        self.stopped = threading.Event()

    def wait_for_turn(self) -> None:
        while not self.stopped.is_set():
            with self.lock:
                now = time.monotonic()
                wait = self.next_start - now
                if wait <= 0:
                    self.next_start = now + self.gap
                    return
            self.stopped.wait(wait)
        raise Stopped

    def hold_all(self, seconds: float) -> None:
        with self.lock:
            self.next_start = max(self.next_start, time.monotonic() + seconds)


def backoff(failures: int) -> float:
    return min(FIRST_WAIT * 2.0 ** min(failures, 20), LONGEST_BACKOFF)


def requested_wait(headers: Mapping[str, str]) -> float:
    """The seconds that a server asks for, as a number or as a date; 0 if it does not say."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0
