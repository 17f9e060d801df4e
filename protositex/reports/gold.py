"""Reads a file's gold labels, where it has any, for the page of explanations."""

import logging
from collections.abc import Sequence
from pathlib import Path

from protositex.data.documents import Columns, find_column, find_label_column
from protositex.data.formats import PlacedRow, read_rows
from protositex.data.reading import errors_at, find_flag_columns, row_labels
from protositex.errors import UserError

logger = logging.getLogger(__name__)

Gold = tuple[str, ...] | None
"""None for a row that is not labelled."""

LABEL_FIELDS = ("label_column", "label_separator", "blank_labels")


def read_gold(path: Path, columns: Columns, labels: Sequence[str]) -> list[Gold] | None:
    """An entry for each row. Labels that nobody asked for never stop the texts being explained."""
    rows = list(read_rows(path, columns))
    header = {name: None for _, row in rows for name in row}
    asked = not columns.model_fields_set.isdisjoint(LABEL_FIELDS)
    if not (asked or find_label_column(header, columns) or find_column(header, *labels)):
        return None
    try:
        return _labels_of(rows, columns, labels)
    except UserError as error:
        if asked:
            raise
        logger.warning("The page will not show errors, as the labels are unusable: %s", error)
        return None


def _labels_of(rows: list[PlacedRow], columns: Columns, labels: Sequence[str]) -> list[Gold]:
    columns = columns.model_copy(update={"blank_labels": columns.blank_labels or "skip"})
    flag_columns = find_flag_columns(rows, columns)
    gold = []
    for place, row in rows:
        with errors_at(place):
            gold.append(row_labels(row, columns, flag_columns))
    found = {label for own in gold for label in own or ()}
    if found and found.isdisjoint(labels):
        raise UserError(
            f"the model has none of the file's labels, such as {min(found)!r}. "
            "Name the right column with --label-column."
        )
    return gold
