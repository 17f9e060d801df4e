"""Reads a file's gold labels, where it has any, for the page of explanations."""

import logging
from collections.abc import Sequence
from pathlib import Path

from protositex.data.documents import Columns, find_column
from protositex.data.exports import has_labels
from protositex.data.formats import read_rows
from protositex.data.reading import LabelledRows
from protositex.data.spelling import respelt
from protositex.errors import UserError

logger = logging.getLogger(__name__)

Gold = tuple[str, ...] | None
"""None for a row that is not labelled."""

LABEL_FIELDS = ("label_column", "label_separator", "blank_labels", "disputed")


def read_gold(path: Path, columns: Columns, labels: Sequence[str]) -> list[Gold] | None:
    """An entry for each row. Labels that nobody asked for never stop the texts being explained."""
    asked = not columns.model_fields_set.isdisjoint(LABEL_FIELDS)
    rows = (row for _, row in read_rows(path, columns))
    if not (asked or any(has_labels(row, columns) or find_column(row, *labels) for row in rows)):
        return None
    try:
        return _labels_of(path, columns, labels)
    except UserError as error:
        if asked:
            raise
        logger.warning("The page will not show errors, as the labels are unusable: %s", error)
        return None


def _labels_of(path: Path, columns: Columns, labels: Sequence[str]) -> list[Gold]:
    columns = columns.model_copy(update={"blank_labels": columns.blank_labels or "skip"})
    rows = list(LabelledRows(path, columns))
    documents = iter(respelt([row for row in rows if row], labels))
    gold = [next(documents).labels if row else None for row in rows]
    found = {label for own in gold for label in own or ()}
    if found and found.isdisjoint(labels):
        raise UserError(
            f"the model has none of the file's labels, such as {min(found)!r}. "
            "Name the right column with --label-column."
        )
    return gold
