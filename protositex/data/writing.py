"""Writes tables as CSV, TSV, xlsx and Parquet, a row at a time."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from protositex.data.documents import is_missing
from protositex.errors import UserError

Header = Mapping[str, pa.DataType]
Rows = Iterable[Sequence[Any]]

FORMULA = re.compile(r"[\t\r]|\s*[-+=@＝＋－＠]")
PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?%?|[-+]")
CELLS_AT_ONCE = 500_000
# Excel's limits.
MOST_ROWS = 1_048_575
MOST_COLUMNS = 16_384
LONGEST_CELL = 32_767
EXACT_NUMBERS = 10**15
OTHER_FORMATS = "Write a .csv or .parquet file."


def write_table(file: BinaryIO, suffix: str, header: Header, rows: Rows) -> None:
    if suffix == ".parquet":
        _write_parquet(file, header, rows)
    elif suffix == ".xlsx":
        _write_workbook(file, header, rows)
    else:
        _write_delimited(file, "\t" if suffix == ".tsv" else ",", header, rows)


def as_text(cell: Any) -> str:
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def _write_delimited(file: BinaryIO, delimiter: str, header: Header, rows: Rows) -> None:
    # Excel takes a file for UTF-8 only if it has the byte-order mark.
    with io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
        # Unquoted, `a;=1` would be two cells to a spreadsheet that also separates at semicolons.
        writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_inert(cell) for cell in row] for row in chain([header], rows))


def _inert(cell: Any) -> Any:
    """An apostrophe makes a spreadsheet show what it would otherwise run."""
    if is_missing(cell):
        return ""
    if isinstance(cell, int | float | Decimal):
        return cell
    text = as_text(cell)
    return f"'{text}" if FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text) else text


def _write_parquet(file: BinaryIO, header: Header, rows: Rows) -> None:
    schema, remaining = pa.schema(header), iter(rows)
    with pq.ParquetWriter(file, schema) as writer:
        while batch := list(islice(remaining, max(CELLS_AT_ONCE // len(header), 1))):
            columns = map(_as_array, zip(*batch, strict=True), schema.types, strict=True)
            writer.write_batch(pa.record_batch(list(columns), schema=schema))


def _as_array(cells: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        cells = [None if is_missing(cell) else as_text(cell) for cell in cells]
    elif pa.types.is_timestamp(kind):
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return pa.array(cells, kind)


def check_fits_a_cell(text: str, name: str) -> None:
    if len(text) > LONGEST_CELL // 2 and len(text.encode("utf-16-le")) > 2 * LONGEST_CELL:
        raise UserError(
            f"{name} is longer than the {LONGEST_CELL:,} characters of an Excel cell. "
            + OTHER_FORMATS
        )


def check_fits_a_sheet(rows: int, columns: int) -> None:
    if rows > MOST_ROWS:
        raise UserError(f"an Excel sheet holds {MOST_ROWS:,} rows, not {rows:,}. {OTHER_FORMATS}")
    if columns > MOST_COLUMNS:
        raise UserError(
            f"an Excel sheet holds {MOST_COLUMNS:,} columns, not {columns:,}. Pass --top-k 5."
        )


def _write_workbook(file: BinaryIO, header: Header, rows: Rows) -> None:
    import xlsxwriter

    with TemporaryDirectory(prefix="protositex-") as folder:
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": folder}
        book = xlsxwriter.Workbook(file, options)
        sheet, bold = book.add_worksheet("Results"), book.add_format({"bold": True})
        # With this mark, a text stays one even after somebody has edited its cell.
        quoted = book.add_format({"quote_prefix": True})
        pictures = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
        moments = {kind: book.add_format({"num_format": one}) for kind, one in pictures.items()}
        sheet.freeze_panes(1, 0)
        for column, name in enumerate(header):
            sheet.set_column(column, column, min(max(len(name) + 4, 19), 40))
            sheet.write_string(0, column, name, bold)
        number = 0
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row):
                if is_missing(cell) or cell == "":
                    continue
                if isinstance(cell, bool):
                    sheet.write_boolean(number, column, cell)
                elif _is_excel_number(cell):
                    sheet.write_number(number, column, cell)
                elif style := _style_of_moment(cell, moments):
                    sheet.write_datetime(number, column, cell, style)
                else:
                    check_fits_a_cell(text := as_text(cell), f"a cell of row {number}")
                    sheet.write_string(number, column, text, FORMULA.match(text) and quoted)
        sheet.autofilter(0, 0, number, len(header) - 1)
        book.close()


def _is_excel_number(cell: Any) -> bool:
    """Excel would round the last digits of a long id."""
    if isinstance(cell, float):
        return math.isfinite(cell)
    return isinstance(cell, int | Decimal) and -EXACT_NUMBERS < cell < EXACT_NUMBERS


def _style_of_moment(cell: Any, styles: Mapping[Any, Any]) -> Any:
    """Excel has no time zones, and no dates before 1900."""
    if not isinstance(cell, date | time):
        return None
    if getattr(cell, "tzinfo", None) or (isinstance(cell, date) and cell.year < 1900):
        return None
    return styles[datetime if isinstance(cell, datetime) else type(cell)]
