"""Brings data and models from wherever the user names them to a path on this machine."""

import atexit
import shutil
import tempfile
from pathlib import Path

from tracking import s3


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
