"""Streams texts from, and records to, a disk or S3, with at most one file copied at a time."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from protositex.data.documents import Columns, Document
from protositex.data.formats import check_one_set, files_to_read, is_data_file
from protositex.data.reading import read_texts
from protositex.errors import UserError
from protositex.storage import whole_file
from tracking import s3


def input_files(location: str) -> list[str]:
    """The URIs or absolute paths of the files that `location` stands for, in reading order."""
    if not s3.is_s3(location):
        return [str(path.absolute()) for path in files_to_read(Path(location))]
    if not location.endswith("/") and s3.object_tag(location):
        check_one_set([Path(location)], location)
        return [location]
    if not (names := s3.list_objects(location)):
        raise UserError(f"there is nothing at {location}. Check the path.")
    files = sorted(Path(name) for name in names if "/" not in name and is_data_file(Path(name)))
    check_one_set(files, location)
    return [s3.join(location, file.name) for file in files]


def texts_of_file(file: str, columns: Columns, first_number: int = 1) -> Iterator[Document]:
    if not s3.is_s3(file):
        yield from read_texts(file, columns, first_number)
        return
    with tempfile.TemporaryDirectory(prefix="protositex-") as folder:
        copy = s3.download(file, Path(folder) / Path(file).name)
        try:
            yield from read_texts(copy, columns, first_number)
        except UserError as error:
            raise UserError(str(error).replace(str(copy), file)) from None


def texts_of_files(files: Iterable[str], columns: Columns) -> Iterator[Document]:
    number = 1
    for file in files:
        for document in texts_of_file(file, columns, number):
            number += 1
            yield document


def write_whole(lines: Iterable[str], location: str | Path) -> None:
    """Nothing appears at `location`, and nothing there is replaced, until the last line."""
    if s3.is_s3(location):
        s3.upload_lines(lines, str(location))
        return
    with whole_file(Path(location)) as file:
        file.writelines(lines)
