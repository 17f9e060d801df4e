"""Turns files, or rows held in memory, into documents."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path

from protositex.data.documents import (
    Columns,
    Document,
    PlacedRow,
    Row,
    Span,
    is_blank,
    parse_id,
    parse_text,
    rows_of,
)
from protositex.data.exports import DOCCANO_COLUMNS, has_labels, marks_of, spans_cell, unwrapped
from protositex.data.flag_columns import find_flag_columns, read_flags
from protositex.data.formats import read_rows
from protositex.data.label_cells import LabelCells, Labels
from protositex.data.spans import agreeing, parse_spans
from protositex.data.spelling import respelt
from protositex.errors import UserError

logger = logging.getLogger(__name__)

# The `annotation` of a row whose spans an LLM chose.
MODEL_LABELLED = "model-labelled"
# Reading goes on past a bad row, so that one attempt shows what there is to mend.
MOST_FAULTS = 10
MOST_BAD_ROWS = 1000

Source = str | os.PathLike[str] | Iterable[Document | Row]


def read_texts(source: Source, columns: Columns | None = None) -> Iterator[Document]:
    """Streams documents for prediction: labels and spans are not looked at."""
    columns = columns or Columns()
    return texts_of(_rows(source, columns), columns)


def texts_of(rows: Iterable[PlacedRow], columns: Columns, first: int = 1) -> Iterator[Document]:
    """`first` is the id of the first row, if it has none."""
    return (text_of(place, row, columns, n) for n, (place, row) in enumerate(rows, first))


def text_of(place: str, row: Row, columns: Columns, number: int) -> Document:
    try:
        return Document(parse_id(row, columns, number), parse_text(row, columns))
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def read_documents(
    source: Source, columns: Columns | None = None, known_labels: Collection[str] = ()
) -> list[Document]:
    """Reads labelled documents from a file, a folder of files, or rows in memory.

    A label that differs from one of `known_labels` only in case or spacing is read as that one.
    """
    name = source if isinstance(source, str | os.PathLike) else "the documents"
    rows = LabelledRows(source, columns or Columns())
    documents = [document for document in rows if document]
    if skipped := rows.count - len(documents):
        logger.warning("Left out %s of %s as not labelled.", rows_of(skipped), name)
    if rows.model_labelled:
        logger.warning(
            "The spans of %d rows of %s are model-labelled. Any measure against them is of "
            "agreement with that LLM.",
            *(rows.model_labelled, name),
        )
    if not documents:
        raise UserError(f"{name}: no labelled rows. Each needs a text and its labels.")
    return respelt(documents, known_labels)


class LabelledRows:
    """Streams a document for each row, or None for one that is not labelled.

    Faults are raised at the end, when all of them are known.
    """

    def __init__(self, source: Source, columns: Columns) -> None:
        self.source = source if isinstance(source, str | os.PathLike) else list(source)
        self.columns = columns
        self.cells = LabelCells(columns.label_separator)
        self.flag_columns: list[str] = []
        self.count = self.model_labelled = 0

    def __iter__(self) -> Iterator[Document | None]:
        rows = _rows(self.source, self.columns)
        first = list(islice(rows, 1))
        if first and not has_labels(first[0][1], self.columns):
            self.flag_columns = find_flag_columns(_rows(self.source, self.columns), self.columns)
        self.cells.from_doccano = any(row.keys() >= DOCCANO_COLUMNS for _, row in first)
        faults: dict[str, list[str]] = {}
        for self.count, (place, row) in enumerate(chain(first, rows), 1):
            self.model_labelled += row.get("annotation") == MODEL_LABELLED
            try:
                yield self._document(place, row)
            except UserError as error:
                places = faults.setdefault(str(error), [])
                places.append(place)
                if len(faults) == MOST_FAULTS or len(places) == MOST_BAD_ROWS:
                    raise UserError(f"{_described(faults)}\nThere may be more.") from None
        if faults:
            raise UserError(_described(faults))
        self.cells.check_separators()

    def _document(self, place: str, row: Row) -> Document | None:
        columns = self.columns
        text = parse_text(row, columns)
        try:
            labels, spans, blank = self._marks(place, row, text)
        except UserError:
            # A row of totals has no text, and its sums are no labels.
            if is_blank(text):
                return None
            raise
        if labels is None or (blank and (columns.blank_labels == "skip" or is_blank(text))):
            return None
        if blank and columns.blank_labels is None:
            raise UserError(
                "a label cell is blank or missing. Pass --blank-labels none if that means the "
                "label does not apply, or --blank-labels skip if such rows are not labelled yet."
            )
        spans = agreeing(spans, labels) if spans else ()
        return Document(parse_id(row, columns, self.count), text, labels, spans)

    def _marks(
        self, place: str, row: Row, text: str
    ) -> tuple[Labels | None, tuple[Span, ...], bool]:
        """The labels, the spans, and whether a label cell is blank."""
        if self.flag_columns:
            labels, blank = read_flags(row, self.flag_columns)
            return labels, parse_spans(spans_cell(row), text, self.columns.offsets, False), blank
        if (marks := marks_of(row, self.columns)) is None:
            return None, (), True
        column, cell, entries, exported = marks
        labels = self.cells.labels(cell, column, place)
        spans = parse_spans(entries, text, self.columns.offsets, exported) if entries else ()
        if exported and not labels:
            labels = tuple(sorted({label for span in spans for label in span.labels}))
        return labels, spans, not labels and is_blank(cell)


def _described(faults: dict[str, list[str]]) -> str:
    return "\n".join(
        f"{first}{f' and {len(others):,} more' if others else ''}: {fault}"
        for fault, (first, *others) in faults.items()
    )


def _rows(source: Source, columns: Columns) -> Iterator[PlacedRow]:
    if isinstance(source, str | os.PathLike):
        return read_rows(Path(source), columns)
    return (
        (f"document {number}", _as_row(item, number, columns))
        for number, item in enumerate(source, 1)
    )


def _as_row(item: Document | Row, number: int, columns: Columns) -> Row:
    if isinstance(item, Document):
        spans = [asdict(span) for span in item.spans]
        labels = item.labels if isinstance(item.labels, str) else list(item.labels)
        names = (columns.id_column, columns.text_column, columns.label_column or "labels", "spans")
        return dict(zip(names, (item.id, item.text, labels, spans), strict=True))
    if not isinstance(item, Mapping):
        raise UserError(
            f"document {number} is a {type(item).__name__}. Pass Documents or dictionaries "
            "with `text` and `labels`; for a DataFrame, pass frame.to_dict('records')."
        )
    # pandas hands over lists as NumPy arrays, and numbers as NumPy scalars.
    plain = {str(k): cell.tolist() if hasattr(cell, "tolist") else cell for k, cell in item.items()}
    return unwrapped(plain, columns)
