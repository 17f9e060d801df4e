"""Shows a training run's progress, while everything else that is printed goes to its log."""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from protositex.evaluation.names import flat
from protositex.training.config import Config
from protositex.training.events import Evaluated, Event, Notice, Stepped
from protositex_cli.terminal import make_console, printable, show_log_messages

SECONDS_BETWEEN_LINES = 60


@contextmanager
def divert_output(log: Path) -> Iterator[Console]:
    """Points this process's output, and its children's, at `log`; yields the real stderr."""
    sys.stdout.flush()
    with (
        log.open("ab") as file,
        os.fdopen(os.dup(1), "w") as real_stdout,
        os.fdopen(os.dup(2), "w", errors="replace") as real_stderr,
    ):
        console = make_console(file=real_stderr)
        show_log_messages(console)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
        try:
            yield console
        finally:
            # If the log's disk is full, the user must still get to hear of it.
            with suppress(OSError):
                sys.stdout.flush()
                sys.stderr.flush()
            os.dup2(real_stdout.fileno(), 1)
            os.dup2(real_stderr.fileno(), 2)
            show_log_messages(make_console(stderr=True))


class TrainingDisplay:
    """A bar on a terminal; elsewhere, a line every minute."""

    def __init__(self, console: Console, steps: int, config: Config) -> None:
        self.console = console
        self.steps = steps
        self.config = config
        self.last_line = time.monotonic()
        self.bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self.task = self.bar.add_task("starting", total=steps)

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.stop()

    def show(self, event: Event) -> None:
        if isinstance(event, Notice):
            self._print(event.text, "yellow" if event.warning else None)
        elif isinstance(event, Evaluated):
            self._print(
                f"Step {event.step}: validation {judged(flat(event.measures), self.config)}"
            )
        elif isinstance(event, Stepped):
            self.advance("Step", event.step, _status(event))

    def advance(self, unit: str, done: int, status: str) -> None:
        self.bar.update(self.task, completed=done, description=status)
        if self.bar.disable and time.monotonic() - self.last_line > SECONDS_BETWEEN_LINES:
            self._print(f"{unit} {done} of {self.steps}: {status}")

    def _print(self, line: str, style: str | None = None) -> None:
        self.console.print(printable(line), style=style, soft_wrap=True)
        self.last_line = time.monotonic()


def judged(measures: Mapping[str, float], config: Config) -> str:
    """The objective and the measures that have floors, in percent."""
    names = dict.fromkeys([config.objective, *(config.floor or ())])
    return ", ".join(f"{name} {100 * measures[name]:.1f}" for name in names if name in measures)


def _status(event: Stepped) -> str:
    phase = "warm_up" if "warm_up/total" in event.metrics else "classification"
    status = f"{phase.replace('_', '-')} loss {event.metrics[f'{phase}/total']:.3f}"
    if event.seconds_left is None:
        return status
    return f"{status}, {timedelta(seconds=round(event.seconds_left))} left"
