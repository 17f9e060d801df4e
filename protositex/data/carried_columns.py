"""Learns the columns of the input, which a table of results carries along."""

from datetime import date, datetime, time
from typing import Any

import pyarrow as pa

from protositex.data.documents import Columns, checked_unicode, is_blank
from protositex.data.reading import text_of
from protositex.data.tables import UNNAMED, Table
from protositex.data.writing import as_text, check_fits_a_cell
from protositex.errors import UserError

# By the kinds of cell that a column holds. Any other mixture is kept as text.
TYPES: dict[frozenset[Any], pa.DataType] = {
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset(["long"]): pa.int64(),
    frozenset([int, "long"]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([date]): pa.date32(),
    frozenset([time]): pa.time64("us"),
    frozenset([datetime]): pa.timestamp("us"),
    frozenset([date, datetime]): pa.timestamp("us"),
    frozenset(["names"]): pa.list_(pa.string()),
}


class CarriedColumns:
    """Reads all rows once, so that what cannot be scored or written is found before any work."""

    def __init__(self, columns: Columns, for_excel: bool) -> None:
        self.columns, self.for_excel = columns, for_excel
        self.rows = 0
        self._kinds: dict[str, set[Any]] = {}
        self._declared: dict[str, set[Any]] = {}

    def add(self, table: Table) -> None:
        for name in table.header:
            self._kinds.setdefault(name, set())
        names = set(table.header)
        for place, row in table.rows:
            self.rows += 1
            text_of(place, row, self.columns, self.rows)
            names.update(row)
            try:
                for name, cell in row.items():
                    self._note(name, cell)
            except UserError as error:
                raise UserError(f"{place}: {error}") from None
        for name in names:
            self._declared.setdefault(name, set()).add(table.header.get(name))

    def _note(self, name: str, cell: Any) -> None:
        kinds = self._kinds.setdefault(name, set())
        if cell is None or (name.startswith(UNNAMED) and is_blank(cell)):
            return
        kinds.add(_kind(cell))
        if isinstance(cell, str | list | dict):
            text = checked_unicode(as_text(cell), f"column {name!r}")
            if self.for_excel:
                check_fits_a_cell(text, f"column {name!r}")

    def header(self) -> dict[str, pa.DataType]:
        """A type that Parquet files agree on is kept. Columns with no name and no cell are not."""
        header = {}
        for name, kinds in self._kinds.items():
            declared, *others = self._declared[name]
            if declared is not None and not others:
                header[name] = declared
            elif kinds or not name.startswith(UNNAMED):
                header[name] = TYPES.get(frozenset(kinds), pa.string())
        return header or {self.columns.text_column: pa.string()}


def _kind(cell: Any) -> Any:
    # A long number would not survive in a column of floats.
    if type(cell) is int and abs(cell) > 2**53:
        return "long" if abs(cell) < 2**63 else str
    if type(cell) is list and all(type(item) is str for item in cell):
        return "names"
    return str if getattr(cell, "tzinfo", None) else type(cell)
