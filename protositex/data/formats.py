"""Reads rows from JSON Lines, CSV, TSV and Parquet files."""

import csv
import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from protositex.data.documents import Columns, Row, column_key
from protositex.errors import UserError

# A row, after the words that tell a user where it is.
PlacedRow = tuple[str, Row]

SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
SPLIT_NAMES = {
    "train": ("train",),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}
LONGEST_CELL = 2**31 - 1


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def split_of(path: Path) -> str | None:
    """The split that a file or folder is named after."""
    stem = path.name.lower().split(".")[0]
    return next((split for split, names in SPLIT_NAMES.items() if stem in names), None)


def is_data_file(path: Path) -> bool:
    return format_of(path) in SUFFIXES and not path.name.startswith(".")


def data_files(folder: Path) -> list[Path]:
    return sorted(filter(is_data_file, folder.iterdir()))


def files_to_read(path: Path) -> list[Path]:
    """The file itself, or a folder's files in the order of their names."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    files = data_files(path) if path.is_dir() else [path]
    check_one_set(files, str(path))
    return files


def check_one_set(files: list[Path], place: str) -> None:
    if not files or format_of(files[0]) not in SUFFIXES:
        raise UserError(f"{place} holds no data that can be read. Use {', '.join(SUFFIXES)} files.")
    if len({split_of(file) for file in files} - {None}) > 1:
        raise UserError(f"{place} holds several splits. Name the file of one of them.")


def read_rows(path: Path, columns: Columns) -> Iterator[PlacedRow]:
    """Streams the rows of a file, or of a folder's files."""
    for file in files_to_read(path):
        try:
            yield from _read_file(file, columns)
        except UnicodeError:
            raise UserError(
                f"{file} is not {columns.encoding.removesuffix('-sig')} text. Save it as UTF-8, "
                "or name its encoding with --encoding (Excel often uses cp1252 or utf-16)."
            ) from None
        except (OSError, EOFError, LookupError, pa.ArrowException) as error:
            raise UserError(f"{file}: cannot read it. {error}") from None


def _read_file(path: Path, columns: Columns) -> Iterator[PlacedRow]:
    if format_of(path) == ".parquet":
        yield from _read_parquet(path)
        return
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding=columns.encoding, newline="") as file:
        if format_of(path) in (".csv", ".tsv"):
            yield from _read_table(path, file, columns)
        else:
            yield from _read_json_lines(path, file)


def _read_parquet(path: Path) -> Iterator[PlacedRow]:
    batches = pq.ParquetFile(path).iter_batches(batch_size=4096)
    rows = (row for batch in batches for row in batch.to_pylist())
    for number, row in enumerate(rows, 1):
        yield f"{path}, row {number}", row


def _read_json_lines(path: Path, file: TextIO) -> Iterator[PlacedRow]:
    for number, line in enumerate(file, 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{place}: not JSON ({error.msg}, column {error.colno}). "
                "Write one whole object on each line."
            ) from None
        if not isinstance(row, dict):
            raise UserError(f'{place}: expected an object such as {{"text": "..."}}.')
        yield place, row


def _read_table(path: Path, file: TextIO, columns: Columns) -> Iterator[PlacedRow]:
    csv.field_size_limit(LONGEST_CELL)
    delimiter = _find_delimiter(file.readline(), path, columns)
    file.seek(0)
    style: Any = csv.QUOTE_MINIMAL if columns.quoting else csv.QUOTE_NONE
    # Strict, because an unclosed quote would otherwise swallow the rows that follow it.
    reader = csv.reader(file, delimiter=delimiter, quoting=style, strict=True)
    quoting = (
        'Put "quotes" around a cell that holds a separator or a quote, and double its quotes; '
        "or pass --no-quoting if the file's quotes are just text."
    )
    line = 1
    try:
        header = [name.strip() for name in next(reader, [])]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise UserError(f"{path}: two columns are named {repeated[0]!r}. Rename one.")
        line = reader.line_num + 1
        for cells in reader:
            place, line = f"{path}, line {line}", reader.line_num + 1
            if any(cells[len(header) :]):
                raise UserError(f"{place}: more cells than the header has columns. {quoting}")
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                raise UserError(f"{place}: a quote seems to swallow the next rows. {quoting}")
            # Spreadsheets leave rows of empty cells behind. In a lone column, one is a text.
            if "".join(cells).strip() or len(header) == 1:
                cells += [""] * (len(header) - len(cells))
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: broken quotes ({error}). {quoting}") from None


def _find_delimiter(header: str, path: Path, columns: Columns) -> str:
    """The delimiter under which the header has a text column; many locales use semicolons."""
    candidates = "\t" if format_of(path) == ".tsv" else ",;\t"
    for delimiter in candidates:
        names = next(csv.reader([header], delimiter=delimiter), [])
        if column_key(columns.text_column) in map(column_key, names):
            return delimiter
    return max(candidates, key=header.count)
