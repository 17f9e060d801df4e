"""Finds the table in a grid of cells as people save it, and reads CSV and TSV files."""

import csv
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from protositex.data.documents import (
    LABEL_COLUMNS,
    Columns,
    PlacedRow,
    is_blank,
    name_key,
    no_text_column,
)
from protositex.errors import UserError

logger = logging.getLogger(__name__)

Cells = list[Any]

ROWS_SEARCHED = 50
UNNAMED = "Unnamed: "
DELIMITERS = "\t,;|"
# For a lone column, whose commas a spreadsheet that separates with semicolons leaves unquoted.
NO_DELIMITER = "\uffff"
LONGEST_CELL = 2**31 - 1
HOW_TO_QUOTE = (
    'Put "quotes" around a cell that holds a separator or a quote, and double its quotes; '
    "or pass --no-quoting if the file's quotes are just text."
)
SPILLED = (
    "a cell lies past the last named column, where other rows have none. If it is part of the "
    'cell before it, put "quotes" around the two; if not, give its column a name.'
)
BROKEN = 'They are read as two; put "quotes" around a cell that holds a line break.'


class Table(NamedTuple):
    header: dict[str, Any]
    """The columns that the file declares, each with its Arrow type if the file gives one."""
    rows: Iterator[PlacedRow]


def filled(cells: Cells) -> Cells:
    return [cell for cell in cells if not is_blank(cell)]


def find_header(rows: Sequence[Cells], columns: Columns) -> int | None:
    """The index of the first row that names the text column, below any title."""
    others = {name_key(name) for name in _columns_in_use(columns)[1:]}
    widest_above = 0
    for index, cells in enumerate(rows):
        keys = [name_key(str(cell)) for cell in filled(cells)]
        if name_key(columns.text_column) in keys:
            # In a table that has no such column, some cell may well hold the word "text".
            under_a_title = (
                widest_above <= max(1, len(keys) // 2)
                or not filled(rows[index - 1])
                or not others.isdisjoint(keys)
            )
            below = [len(row) == len(cells) for row in rows[index + 1 :] if filled(row)]
            heads_a_table = len(cells) == 1 or 2 * sum(below) >= len(below)
            if not widest_above or (under_a_title and heads_a_table):
                return index
        is_caption = bool(keys) and keys[0].endswith(":")
        widest_above = max(widest_above, 1 if is_caption else len(keys))
    return None


def _columns_in_use(columns: Columns) -> list[str]:
    labels = columns.label_column.split(",") if columns.label_column else LABEL_COLUMNS
    return [columns.text_column, columns.id_column, *labels, "spans"]


def likeliest_header(rows: Sequence[Cells]) -> Cells:
    """For the message about a table in which no row names the text column."""
    widths = Counter(len(filled(cells)) for cells in rows if filled(cells))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    return next((filled(cells) for cells in rows if 2 * len(filled(cells)) > usual), [])


def no_header(name: str, guesses: list[Cells], columns: Columns) -> UserError:
    widest = max(guesses, key=len)
    problem = no_text_column(widest, columns)
    return UserError(f"{name}: {problem} A table needs a row that names its columns.")


def as_table(place: str, grid: Iterator[tuple[int, Cells]], columns: Columns) -> Table:
    """`grid` begins with the header. `place` and a row's number tell a user where it is."""
    number, header = next(grid)
    in_use = set(map(name_key, _columns_in_use(columns)))
    names: dict[str, None] = {}
    for position, cell in enumerate(header):
        name = f"{UNNAMED}{position}" if is_blank(cell) else str(cell).strip()
        if name in names and name_key(name) in in_use:
            raise UserError(f"{place} {number}: two columns are named {name!r}. Rename one.")
        while name in names:
            name += " (again)"
        names[name] = None
    return Table(names, _named_rows(place, list(names), header, grid))


def _named_rows(
    place: str, names: list[str], header: Cells, grid: Iterable[tuple[int, Cells]]
) -> Iterator[PlacedRow]:
    width, lone = len(names), len(filled(header)) == 1
    last = max(position for position, cell in enumerate(header) if not is_blank(cell))
    empty: list[PlacedRow] = []
    # The line and the width of the last row that stopped short of the last named column.
    short, warned = None, False
    # A row that ends at the last named column shows that the header's own end is a stray separator.
    is_stray, spilled = False, None
    for number, cells in grid:
        if last + 1 < width:
            is_stray = is_stray or len(cells) == last + 1
            spilled = spilled or (number if filled(cells[last + 1 :]) else None)
            if is_stray and spilled:
                raise UserError(f"{place} {spilled}: {SPILLED}")
        if short and filled(cells) and short[1] + len(cells) == width + 1 and not warned:
            warned = True
            logger.warning("%s %d: this row and the next may be one. %s", place, short[0], BROKEN)
        short = (number, len(cells)) if len(cells) <= last and filled(cells) else None
        if len(cells) != width:
            if len(cells) > width and filled(cells[last + 1 :]):
                raise UserError(
                    f"{place} {number}: more cells than the header has columns. {HOW_TO_QUOTE}"
                )
            cells += [""] * (width - len(cells))
        row = f"{place} {number}", dict(zip(names, cells, strict=False))
        if is_blank(cells[last]) and not filled(cells):
            # Spreadsheets leave empty rows behind. Within a lone column, one is a text.
            empty += [row] * lone
        # Files that were joined end to end repeat their header.
        elif lone or cells[last] != header[last] or _keys(cells) != _keys(header):
            if empty:
                yield from empty
                empty.clear()
            yield row


def _keys(cells: Cells) -> list[str]:
    return [name_key(str(cell)).strip('"') for cell in filled(cells)]


def read_delimited(name: str, file: TextIO, columns: Columns) -> Table:
    csv.field_size_limit(LONGEST_CELL)
    head = list(islice(file, ROWS_SEARCHED))
    if len(head) < ROWS_SEARCHED and not "".join(head).strip():
        return Table({}, iter([]))
    skipped, delimiter = _find_start(name, head, columns)
    # Spaces that begin a cell are part of it, unless the header shows them to be the file's style.
    spaced = head[skipped].count(f"{delimiter} ") == head[skipped].count(delimiter) > 0
    lines = chain(head[skipped:], file)
    grid = _grid(name, lines, skipped, delimiter, spaced, columns.quoting)
    return as_table(f"{name}, line", grid, columns)


def _find_start(name: str, head: list[str], columns: Columns) -> tuple[int, str]:
    """How many lines are above the header, and the delimiter under which it has a text column."""
    found, guesses = [], []
    for delimiter in DELIMITERS:
        reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        rows, starts = [], [0]
        for cells in reader:
            rows.append(cells)
            starts.append(reader.line_num)
        if (index := find_header(rows, columns)) is not None:
            found.append((starts[index], delimiter if len(rows[index]) > 1 else NO_DELIMITER))
        guesses.append(likeliest_header(rows))
    if not found:
        raise no_header(name, guesses, columns)
    return min(found)


def _grid(
    name: str, lines: Iterable[str], skipped: int, delimiter: str, spaced: bool, quoting: bool
) -> Iterator[tuple[int, Cells]]:
    style: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    # Strict, because an unclosed quote would otherwise swallow the rows that follow it.
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=style, skipinitialspace=spaced, strict=True
    )
    line = skipped + 1
    try:
        for cells in reader:
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise csv.Error("one seems to swallow the next rows")
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {line}: broken quotes ({error}). {HOW_TO_QUOTE}") from None
