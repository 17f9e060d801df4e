"""Reads labels from a table that gives each a column of 0s and 1s, or of crosses."""

import logging
import re
from collections import Counter
from collections.abc import Iterable

from protositex.data.documents import (
    Columns,
    PlacedRow,
    Row,
    find_column,
    is_blank,
    listed,
    no_text_column,
)
from protositex.data.exports import has_labels
from protositex.data.label_cells import Labels, parse_flag
from protositex.data.tables import UNNAMED
from protositex.errors import UserError

logger = logging.getLogger(__name__)

LIKE_LABELS = re.compile(r"label|categor|class|topic|intent|sentiment|\btags?\b", re.IGNORECASE)


def find_flag_columns(rows: Iterable[PlacedRow], columns: Columns) -> list[str]:
    """The 0/1 columns that stand for labels, when no column holds the labels themselves."""
    first: PlacedRow | None = None
    cells: Counter[str] = Counter()
    flagged: Counter[str] = Counter()
    for placed in rows:
        row = placed[1]
        if has_labels(row, columns):
            return []
        first = first or placed
        named = [find_column(row, name) for name in (columns.label_column or "").split(",")]
        if columns.label_column and all(named):
            return list(filter(None, named))
        text = find_column(row, columns.text_column)
        if text is None:
            raise UserError(f"{placed[0]}: {no_text_column(row, columns)}")
        # A row of totals has no text.
        for name, cell in row.items() if not is_blank(row[text]) else ():
            cells[name] += not is_blank(cell)
            flagged[name] += parse_flag(cell) is not None
    return _chosen(first, cells, flagged, columns) if first else []


def _chosen(
    first: PlacedRow, cells: Counter[str], flagged: Counter[str], columns: Columns
) -> list[str]:
    place, row = first
    taken = {find_column(row, name) for name in (columns.text_column, columns.id_column, "spans")}
    names = [name for name in cells if name not in taken and not name.startswith(UNNAMED)]
    # A column that is nearly all 0/1 is a label with a typo, to be reported and not dropped.
    flags = [name for name in names if flagged[name] > 0.9 * cells[name]]
    # Nor are a model's own decisions labels, in a table that `predict` wrote.
    results = {x for x in names if "_decision" in x and x.replace("_decision", "_score") in cells}
    flags = [name for name in flags if name not in results]
    others = [name for name in names if name not in flags]
    rivals = [name for name in others if not name.startswith("predicted_")]
    # One 0/1 column among others is as likely to be a `verified` as to be the label.
    in_doubt = others and (len(flags) == 1 or any(map(LIKE_LABELS.search, rivals)))
    if columns.label_column or not flags or in_doubt:
        raise UserError(
            f"{place}: no {columns.label_column or 'labels'!r} among the columns {listed(row)}. "
            "Name the labels' column with --label-column, or their 0/1 columns, as in "
            "--label-column food,staff."
        )
    if others:
        logger.warning(
            "Reading labels from the 0/1 columns %s, and not from %s. See --label-column.",
            *(listed(flags), listed(others)),
        )
    return flags


def read_flags(row: Row, names: list[str]) -> tuple[Labels, bool]:
    """The labels that are set, and whether any of the cells is blank."""
    labels, blank = [], False
    for name in names:
        cell = row.get(find_column(row, name) or name)
        flag = parse_flag(cell)
        if flag:
            labels.append(name)
        elif flag is None:
            if not is_blank(cell):
                raise UserError(f"column {name!r} holds {cell!r}. Write 0 or 1.")
            blank = True
    return tuple(sorted(labels)), blank
