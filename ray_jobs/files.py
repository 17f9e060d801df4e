"""Streams texts from, and records to, a disk or S3, with at most one file copied at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from protositex.data.documents import Columns, Document
from protositex.data.formats import data_among, files_to_read, one_set, open_table
from protositex.data.reading import texts_of
from protositex.data.tables import Table
from protositex.errors import UserError
from protositex.storage import whole_file, whole_path
from tracking import s3
from tracking.locations import place_of


def input_files(location: str) -> list[str]:
    """The URIs or absolute paths of the files that `location` stands for, in reading order."""
    if not s3.is_s3(location):
        return [str(path.absolute()) for path in files_to_read(Path(location))]
    if not location.endswith("/") and s3.object_tag(location):
        one_set([Path(location)], location)
        return [location]
    if not (names := s3.list_objects(location)):
        raise UserError(f"there is nothing at {location}. Check the path.")
    files = one_set(data_among(Path(name) for name in names if "/" not in name), location)
    return [s3.join(location, file.name) for file in files]


@contextmanager
def opened(file: str, columns: Columns) -> Iterator[Table]:
    if not s3.is_s3(file):
        with open_table(Path(file), columns) as table:
            yield table
        return
    with tempfile.TemporaryDirectory(prefix="protositex-") as folder:
        copy = s3.download(file, Path(folder) / Path(file).name)
        try:
            with open_table(copy, columns) as table:
                rows = ((place.replace(str(copy), file), row) for place, row in table.rows)
                yield Table(table.header, rows)
        except UserError as error:
            raise UserError(str(error).replace(str(copy), file)) from None


def texts_of_file(file: str, columns: Columns, first_number: int = 1) -> Iterator[Document]:
    with opened(file, columns) as table:
        yield from texts_of(table.rows, columns, first_number)


@contextmanager
def whole_output(location: str | Path) -> Iterator[BinaryIO]:
    """A file to write, which appears at `location` only if the block ends well."""
    place = place_of(str(location))
    place.exists()  # A store that is out of reach should fail before the work.
    with place.writing() as path, whole_path(path) as partial, partial.open("wb") as file:
        yield file


def write_whole(lines: Iterable[str], location: str | Path) -> None:
    """Nothing appears at `location`, and nothing there is replaced, until the last line."""
    if s3.is_s3(location):
        s3.upload_lines(lines, str(location))
        return
    with whole_file(Path(location)) as file:
        file.writelines(lines)
