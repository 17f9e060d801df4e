"""Turns files, or rows held in memory, into documents."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from protositex.data.documents import (
    Columns,
    Document,
    Row,
    find_column,
    find_label_column,
    is_blank,
    parse_flag,
    parse_id,
    parse_labels,
    parse_text,
)
from protositex.data.formats import PlacedRow, read_rows
from protositex.data.spans import parse_spans
from protositex.errors import UserError

logger = logging.getLogger(__name__)

# The `annotation` of a row whose spans an LLM chose.
MODEL_LABELLED = "model-labelled"

Source = str | os.PathLike[str] | Iterable[Document | Row]


def read_texts(
    source: Source, columns: Columns | None = None, first_number: int = 1
) -> Iterator[Document]:
    """Streams documents for prediction: labels and spans are not looked at."""
    columns = columns or Columns()
    for number, (place, row) in enumerate(_rows(source, columns), first_number):
        with errors_at(place):
            document = Document(parse_id(row, columns, number), parse_text(row, columns))
        yield document


def read_documents(source: Source, columns: Columns | None = None) -> list[Document]:
    """Reads labelled documents from a file, a folder of files, or rows in memory."""
    columns = columns or Columns()
    rows = list(_rows(source, columns))
    name = source if isinstance(source, str | os.PathLike) else "the documents"
    flag_columns = find_flag_columns(rows, columns)
    documents = []
    for number, (place, row) in enumerate(rows, 1):
        with errors_at(place):
            text = parse_text(row, columns)
            labels = row_labels(row, columns, flag_columns)
            if labels is not None:
                spans = parse_spans(row, text, labels)
                documents.append(Document(parse_id(row, columns, number), text, labels, spans))
    if skipped := len(rows) - len(documents):
        logger.warning("Left out %d rows of %s that are not labelled.", skipped, name)
    if marked := sum(row.get("annotation") == MODEL_LABELLED for _, row in rows):
        logger.warning(
            "The spans of %d rows of %s are model-labelled. Any measure against them is of "
            "agreement with that LLM.",
            *(marked, name),
        )
    if not documents:
        raise UserError(f"{name}: no labelled rows. Each needs a text and its labels.")
    return documents


def _rows(source: Source, columns: Columns) -> Iterator[PlacedRow]:
    if isinstance(source, str | os.PathLike):
        yield from read_rows(Path(source), columns)
        return
    for number, item in enumerate(source, 1):
        row = asdict(item) if isinstance(item, Document) else item
        if not isinstance(row, Mapping):
            raise UserError(
                f"document {number} is a {type(row).__name__}. Pass Documents or dictionaries "
                "with `text` and `labels`; for a DataFrame, pass frame.to_dict('records')."
            )
        # pandas hands over lists as NumPy arrays, and numbers as NumPy scalars.
        plain = {
            key: cell.tolist() if hasattr(cell, "tolist") else cell for key, cell in row.items()
        }
        yield f"document {number}", plain


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def find_flag_columns(rows: Sequence[PlacedRow], columns: Columns) -> list[str]:
    """The 0/1 columns that stand for labels, when no column holds the labels themselves."""
    if not rows or any(find_label_column(row, columns) for _, row in rows):
        return []
    place, first = rows[0]
    if columns.label_column:
        named = [find_column(first, name) for name in columns.label_column.split(",")]
        if all(named):
            return [name for name in named if name]
    taken = {find_column(first, name) for name in (columns.text_column, columns.id_column, "spans")}
    names = dict.fromkeys(name for _, row in rows for name in row if name not in taken)
    flags = []
    for name in names:
        cells = [row[name] for _, row in rows if not is_blank(row.get(name))]
        # A column that is nearly all 0/1 is a label with a typo, to be reported and not dropped.
        if sum(parse_flag(cell) is not None for cell in cells) > 0.9 * len(cells):
            flags.append(name)
    others = [name for name in names if name not in flags]
    # One 0/1 column among others is as likely to be a `verified` as to be the label.
    if columns.label_column or not flags or (len(flags) == 1 and others):
        with errors_at(place):
            parse_text(first, columns)
        raise UserError(
            f"{place}: no {columns.label_column or 'labels'!r} among the columns {list(first)}. "
            "Name the labels' column with --label-column, or give each label a 0/1 column."
        )
    if others:
        logger.warning(
            "Reading labels from the 0/1 columns %s, and not from %s. See --label-column.",
            ", ".join(flags),
            ", ".join(others),
        )
    return flags


def row_labels(row: Row, columns: Columns, flag_columns: list[str]) -> tuple[str, ...] | None:
    """The row's labels, or None for a row to leave out."""
    if flag_columns:
        blank = any(is_blank(row.get(name)) for name in flag_columns)
        labels = tuple(sorted(name for name in flag_columns if _is_set(row, name)))
    else:
        column = find_label_column(row, columns)
        blank = column is None or is_blank(row[column])
        labels = parse_labels(row[column], column, columns.label_separator) if column else ()
    if blank and columns.blank_labels is None:
        raise UserError(
            "a label cell is blank or missing. Pass --blank-labels none if that means the label "
            "does not apply, or --blank-labels skip if such rows are not labelled yet."
        )
    return None if blank and columns.blank_labels == "skip" else labels


def _is_set(row: Row, column: str) -> bool:
    flag = False if is_blank(row.get(column)) else parse_flag(row[column])
    if flag is None:
        raise UserError(f"column {column!r} holds {row[column]!r}. Write 0 or 1.")
    return flag
