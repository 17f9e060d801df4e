"""Brings data and models from wherever the user names them to a path on this machine."""

import atexit
import shutil
import tempfile
from pathlib import Path

from protositex.errors import UserError
from protositex.places import DiskPlace, Place
from tracking import s3
from tracking.s3_place import S3Place


def place_of(location: str) -> Place:
    if s3.is_s3(location):
        return S3Place(location.rstrip("/"))
    if "://" in location:
        raise UserError(f"cannot use {location}. Name a folder on a mounted disk, or on s3://.")
    return DiskPlace.at(location)


def local_path(location: str) -> Path:
    """The path itself, or a copy of what is at an `s3://` URI, kept until the process ends."""
    if not s3.is_s3(location):
        return Path(location)
    # The name is kept, since its ending gives a file's format.
    return s3.download(location, temporary_folder() / location.rstrip("/").rsplit("/", 1)[-1])


def local_model(location: str) -> Path:
    """The same for a model, which may also be in the registry."""
    if location.startswith("models:/"):
        from tracking.registry import download_model

        return download_model(location, temporary_folder())
    if s3.is_s3(location) and s3.object_tag(s3.join(location, "model/model.json")):
        # It names a run, whose checkpoints are not needed.
        location = s3.join(location, "model")
    return local_path(location)


def temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="protositex-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
