"""Consoles on which users' text stays text: no markup is read, and no control code acts."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from rich.console import Console, JustifyMethod
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

# Control characters but the line feed and the tab, and the overrides of text direction.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Keeps the length, so that offsets into the text still hold."""
    return UNPRINTABLE.sub("\ufffd", text.replace("\r", " "))


def make_console(stderr: bool = False, file: TextIO | None = None) -> Console:
    return Console(file=file, stderr=stderr, markup=False, emoji=False, highlight=False)


def text_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]] = (), numbers: bool = False
) -> Table:
    """With `numbers`, the columns after the first are set to the right."""
    table = Table(box=None, pad_edge=False)
    for place, header in enumerate(headers):
        side: JustifyMethod = "right" if numbers and place else "left"
        table.add_column(Text(printable(header)), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*(Text("" if cell is None else printable(str(cell))) for cell in row))
    return table


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        self.console.print(printable(record.getMessage()), style=style, soft_wrap=True)


def show_log_messages(console: Console) -> None:
    """Sends what the library and the tracker have to say to `console`, and nowhere else."""
    for name in ("protositex", "tracking"):
        logger = logging.getLogger(name)
        logger.handlers = [_ConsoleHandler(console)]
        logger.setLevel(logging.INFO)
        logger.propagate = False


def counted[Item](records: Iterable[Item]) -> Iterator[Item]:
    """Shows on a terminal how many documents are done."""
    console = make_console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.completed:,} documents"), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        for record in records:
            yield record
            bar.advance(task)
