"""What `annotate` and `name` show while they wait, and when they end."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table

from protositex.llm import asking
from protositex_cli.terminal import make_console, show_log_messages, text_table

if TYPE_CHECKING:
    from protositex.llm.agreement import Agreement

logger = logging.getLogger("protositex")

SECONDS_BETWEEN_LINES = 60
IDS_SHOWN = 5


@contextmanager
def request_progress() -> Iterator[asking.Progress]:
    """A bar on a terminal; elsewhere, a line every minute."""
    console = make_console(stderr=True)
    show_log_messages(console)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, last_line = bar.add_task("", total=None), time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal last_line
        bar.update(task, completed=done, total=total)
        if bar.disable and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            logger.info("%d of %d requests are done.", done, total)
            last_line = time.monotonic()

    with bar:
        yield show


def show_failures(failures: Sequence[tuple[str | int, str]], consequence: str) -> None:
    if failures:
        ids = ", ".join(str(key) for key, _ in failures[:IDS_SHOWN])
        more = ", ..." if len(failures) > IDS_SHOWN else ""
        reasons = asking.commonest(reason for _, reason in failures)
        logger.warning("%d failed (%s%s): %s. %s", len(failures), ids, more, reasons, consequence)


def agreement_view(agreement: Agreement) -> Table:
    rows = []
    for label, own in [*agreement["per_label"].items(), ("(all)", agreement["overall"])]:
        llm = own["llm"]
        shares = llm["precision"], llm["recall"], llm["f1"], own["every_clause"]["f1"]
        rows.append([label, *(f"{100 * share:.1f}" for share in shares), own["support"]])
    headers = ["Label", "precision", "recall", "f1", "f1 of every clause", "support"]
    table = text_table(headers, rows, numbers=True)
    table.title = f"Agreement with the gold spans of {agreement['documents']} rows, by clause"
    table.title_justify = "left"
    return table
