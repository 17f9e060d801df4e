"""Finds data files, and reads the rows of each format."""

import codecs
import gzip
import json
import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from protositex.data.documents import Columns, PlacedRow, Row, listed
from protositex.data.exports import unwrapped
from protositex.data.tables import Table, read_delimited
from protositex.errors import UserError

logger = logging.getLogger(__name__)

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", *WORKBOOKS)
# As Excel saves it. In a folder, such a file is more likely to hold notes.
TAB_DELIMITED = ".txt"
SPLIT_NAMES = {
    "train": ("train",),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def split_of(path: Path) -> str | None:
    """The split that a file or folder is named after."""
    stem = path.name.lower().split(".")[0]
    return next((split for split, names in SPLIT_NAMES.items() if stem in names), None)


def data_among(paths: Iterable[Path]) -> list[Path]:
    # Excel keeps a `~$` file beside each workbook that is open.
    files = [p for p in paths if format_of(p) in SUFFIXES and not p.name.startswith((".", "~$"))]
    return sorted(files)


def data_files(folder: Path) -> list[Path]:
    return data_among(folder.iterdir())


def files_to_read(path: Path) -> list[Path]:
    """The file itself, or a folder's files in the order of their names."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    return one_set(data_files(path) if path.is_dir() else [path], str(path))


def one_set(files: list[Path], place: str) -> list[Path]:
    """Those of a folder's data files that are read as one."""
    if not files or format_of(files[0]) not in (*SUFFIXES, TAB_DELIMITED):
        raise UserError(f"{place} holds no data that can be read. Use {', '.join(SUFFIXES)} files.")
    if len({split_of(file) for file in files} - {None}) > 1:
        raise UserError(f"{place} holds several splits. Name the file of one of them.")
    # Beside files of another format, a .json file is usually a description of them.
    kept = [file for file in files if format_of(file) != ".json"] or files
    if aside := [file.name for file in files if file not in kept]:
        logger.warning("In %s, among other formats, %s is not read.", place, listed(aside))
    return kept


def read_rows(path: Path, columns: Columns) -> Iterator[PlacedRow]:
    """Streams the rows of a file, or of a folder's files."""
    for file in files_to_read(path):
        with open_table(file, columns) as table:
            yield from table.rows


@contextmanager
def open_table(path: Path, columns: Columns) -> Iterator[Table]:
    suffix = format_of(path)
    if suffix in WORKBOOKS:
        from protositex.data.workbooks import read_workbook

        yield read_workbook(path, columns)
    elif suffix == ".parquet":
        yield _read_parquet(path)
    else:
        with _open_text(path, columns.encoding) as file:
            if suffix in (".csv", ".tsv", TAB_DELIMITED):
                yield read_delimited(str(path), file, columns)
            else:
                yield Table({}, _read_json(str(path), file, columns))


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        "a".encode(encoding)
    except LookupError:
        raise UserError(f"there is no --encoding {encoding}. Try cp1252 or utf-16.") from None
    codec = codecs.lookup(encoding).name
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    style = {"encoding": "utf-8-sig" if codec == "utf-8" else codec, "newline": ""}
    try:
        with opener(path, "rt", **style) as file:
            yield file
    except UnicodeError:
        # The error tells only where it is in a buffer.
        with opener(path, "rt", encoding=codec, errors="replace") as file:
            lines = enumerate(file if codec == "utf-8" else [], 1)
            place = next((f"{path}, line {n}" for n, line in lines if "\ufffd" in line), path)
        raise UserError(
            f"{place}: not {encoding} text. Save the file as UTF-8, or name its encoding with "
            "--encoding (Excel often uses cp1252 or utf-16)."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot read it. {error}") from None


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    @contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise UserError(f"{path}: cannot read it. {error}") from None

    def rows(place: str) -> Iterator[PlacedRow]:
        with reading(), file:
            batches = (batch.to_pylist() for batch in file.iter_batches(batch_size=4096))
            for number, row in enumerate(chain.from_iterable(batches), 1):
                yield f"{place} {number}", row

    with reading():
        file = pq.ParquetFile(path)
    return Table({field.name: field.type for field in file.schema_arrow}, rows(f"{path}, row"))


def _read_json(name: str, file: TextIO, columns: Columns) -> Iterator[PlacedRow]:
    """An object on each line, or one array of them, whichever the file's name says."""
    first = True
    for number, line in enumerate(file, 1):
        if line.isspace():
            continue
        if first and line.lstrip().startswith("["):
            for item, value in enumerate(_parsed(line + file.read(), name, number), 1):
                yield (place := f"{name}, item {item}"), _as_row(value, place, columns)
            return
        first, place = False, f"{name}, line {number}"
        yield place, _as_row(_parsed(line, name, number), place, columns)


def _parsed(text: str, name: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line += text.rstrip().count("\n", 0, error.pos)
        raise UserError(
            f"{name}, line {line}: not JSON ({error.msg}, column {error.colno}). "
            "Write one whole object on each line, or one array of objects."
        ) from None


def _as_row(value: Any, place: str, columns: Columns) -> Row:
    if not isinstance(value, dict):
        raise UserError(f'{place}: expected an object such as {{"text": "..."}}.')
    return unwrapped(value, columns) if "data" in value else value
