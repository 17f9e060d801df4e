"""Reads the table of an Excel workbook."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from protositex.data.documents import Columns, listed, name_key, whole_if_it_is
from protositex.data.tables import (
    ROWS_SEARCHED,
    Cells,
    Table,
    as_table,
    find_header,
    likeliest_header,
    no_header,
)
from protositex.errors import UserError


def read_workbook(path: Path, columns: Columns) -> Table:
    found, guesses = [], []
    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in _sheet_names(path, book, columns.sheet):
                sheet = book.get_sheet_by_name(name, load_merged_cells=True)
                head = [cells for _, cells in islice(_grid(sheet), ROWS_SEARCHED)]
                if (index := find_header(head, columns)) is None:
                    guesses.append(likeliest_header(head))
                else:
                    found.append((sheet, index))
    except (CalamineError, OSError) as error:
        raise UserError(
            f"{path}: cannot read it ({error}). Save it again as an .xlsx file with no password."
        ) from None
    if len(found) > 1:
        raise UserError(
            f"{path}: the sheets {listed(sheet.name for sheet, _ in found)} each have a "
            f"{columns.text_column!r} column. Choose one with --sheet."
        )
    if not found and any(guesses):
        raise no_header(str(path), guesses, columns)
    if not found:
        return Table({}, iter([]))
    sheet, index = found[0]
    grid = islice(_grid(sheet), index, None)
    return as_table(f"{path}, sheet {sheet.name!r}, row", grid, columns)


def _sheet_names(path: Path, book: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
    names = [one.name for one in sheets]
    if chosen := [name for name in names if name_key(name) == name_key(wanted)]:
        return [wanted] if wanted in chosen else chosen
    raise UserError(f"{path} has no sheet {wanted!r}. Give --sheet one of {listed(names)}.")


def _grid(sheet: CalamineSheet) -> Iterator[tuple[int, Cells]]:
    """The rows by their numbers. A cell that is merged downwards counts for each row it covers."""
    if sheet.start is None or sheet.end is None:
        return
    merged = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if top >= sheet.start[0] and sheet.start[1] <= left <= sheet.end[1]:
            for index in range(top + 1, min(bottom, sheet.end[0]) + 1):
                merged[index].append(left - sheet.start[1])
    above: Cells = []
    rows = enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True))
    for index, row in islice(rows, sheet.start[0], None):
        cells = [c.value if isinstance(c, CellError) else whole_if_it_is(c) for c in row]
        for position in merged.get(index, ()):
            cells[position] = above[position]
        yield index + 1, (above := cells)
