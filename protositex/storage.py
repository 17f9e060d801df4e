"""Writes files and folders so that they appear whole or not at all."""

import hashlib
import json
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from platformdirs import user_data_path

from protositex.shortages import room_for

# No writer that is still alive leaves its folder untouched for this long.
ABANDONED_SECONDS = 24 * 3600


@contextmanager
def whole_path(path: Path) -> Iterator[Path]:
    """Yields the path of a file to write, which takes the place of `path` once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(path)
    try:
        with room_for(path):
            yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_file(path: Path) -> Iterator[TextIO]:
    with whole_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        yield file


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill. What is at `path` stays until the new folder is complete."""
    partial = _partial(path)
    replaced = path.with_name(f".{path.name}.replaced")
    try:
        with room_for(path):
            partial.mkdir(parents=True)
            _remove_abandoned(path)
            yield partial
        if path.exists():
            remove_folder(replaced)
            path.rename(replaced)
        partial.rename(path)
        remove_folder(replaced)
    finally:
        remove_folder(partial)


def _partial(path: Path) -> Path:
    """A name of its own for each writer, so that two at once cannot mix their files."""
    return path.with_name(f".{path.name}.{secrets.randbelow(10**12)}.partial")


def _remove_abandoned(path: Path) -> None:
    """The partial folders of writers that were killed outright."""
    name = re.compile(rf"\.{re.escape(path.name)}\.\d+\.partial")
    for other in path.parent.glob(".*.partial"):
        # Another writer may finish meanwhile.
        with suppress(FileNotFoundError):
            if (
                name.fullmatch(other.name)
                and time.time() - other.stat().st_mtime > ABANDONED_SECONDS
            ):
                remove_folder(other)


def data_folder() -> Path:
    """Where this user's key and MLflow store are kept."""
    return user_data_path("protositex")


def remove_folder(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as file:
        json.dump(value, file, ensure_ascii=False, indent=2)
        file.write("\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
