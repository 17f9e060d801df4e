"""Shortens the time that a process spends on its libraries: importing and collecting them."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# At Python's default of 2,000, the collector runs over and over while PyTorch is imported.
OBJECTS_BETWEEN_COLLECTIONS = 50_000


def collect_less_often() -> None:
    """For a process of our own: the command, or a worker."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


@contextmanager
def collector_paused() -> Iterator[None]:
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def without_modules(*names: str) -> Iterator[None]:
    """A library that is imported here does without these optional ones, unless they are loaded."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
