"""Copies a job's local inputs to where the cluster can read them.

A copy is named after its content, so that the same submission gives the same command line, and
resumes. A JSON file beside the copy, written last, shows that it is whole.
"""

import hashlib
import logging
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from protositex.data.formats import data_files, files_to_read, split_of
from protositex.description import find_model
from protositex.errors import UserError
from protositex.places import Place
from protositex.storage import file_digest
from tracking import s3

logger = logging.getLogger(__name__)


def stage_file(path: Path, staging: Place) -> str:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    return f"{_stage('file', path.parent, [path], staging)}/{path.name}"


def stage_texts(path: Path, staging: Place) -> str:
    files = files_to_read(path)
    return _stage("data", path, files, staging) if path.is_dir() else stage_file(path, staging)


def stage_splits(path: Path, staging: Place) -> str:
    """Of a folder, only the splits leave this machine."""
    if not path.is_dir():
        return stage_texts(path, staging)
    folders = [entry for entry in path.iterdir() if entry.is_dir() and split_of(entry)]
    files = [file for file in data_files(path) if split_of(file)]
    files += [file for folder in folders for file in data_files(folder)]
    if not files:
        raise UserError(f"{path} has no training split. Add train.jsonl, or pass the file itself.")
    return _stage("data", path, files, staging)


def stage_model(path: Path, staging: Place) -> str:
    folder = find_model(path)
    return _stage("model", folder, _files_in(folder) + _files_in(folder / "encoder"), staging)


def stage_encoder(path: Path, staging: Place) -> str:
    """`path` is a folder, or else a name on the model hub."""
    if not path.is_dir():
        return _stage_from_hub(str(path), staging)
    if not (path / "config.json").is_file():
        raise UserError(f"{path} is not an encoder: it has no config.json. Check --encoder.")
    return _stage("encoder", path, _files_in(path), staging)


def _stage_from_hub(name: str, staging: Place) -> str:
    """A run keeps the revision that was staged first, whatever has been published since."""
    stem = name.replace("/", "--")
    record = staging / f"{stem}.json"
    revision = record.read_json()["revision"] if record.exists() else None
    if revision and (staging / f"{stem}@{revision}").exists():
        return str(staging / f"{stem}@{revision}")
    record.remove()
    from protositex.model import pretrained

    revision = revision or pretrained.current_revision(name)
    logger.info("Staging %s at revision %s.", name, revision)
    encoder = pretrained.load_encoder(name, revision)
    target = staging / f"{stem}@{revision}"
    with tempfile.TemporaryDirectory(prefix="protositex-") as temporary:
        folder = Path(temporary)
        pretrained.save_encoder(encoder, pretrained.load_tokenizer(name, revision), folder)
        _copy(folder, _files_in(folder), target)
    record.write_json({"encoder": name, "revision": revision})
    return str(target)


def _stage(kind: str, folder: Path, files: list[Path], staging: Place) -> str:
    digests = {file.relative_to(folder).as_posix(): file_digest(file) for file in sorted(files)}
    name = f"{kind}-{hashlib.sha256(repr(digests).encode()).hexdigest()[:20]}"
    record = staging / f"{name}.json"
    if not (record.exists() and (staging / name).exists()):
        record.remove()
        size = sum(file.stat().st_size for file in files)
        logger.info("Staging %s (%.1f MB).", files[0] if kind == "file" else folder, size / 1e6)
        _copy(folder, files, staging / name)
        record.write_json({"sha256": digests})
    return str(staging / name)


def _copy(folder: Path, files: list[Path], target: Place) -> None:
    def copy(file: Path) -> None:
        place = target / file.relative_to(folder).as_posix()
        if s3.is_s3(str(place)):
            s3.upload(file, str(place))
            return
        with place.writing() as path:
            shutil.copyfile(file, path)

    with ThreadPoolExecutor(s3.FILES_AT_ONCE) as pool:
        list(pool.map(copy, files))


def _files_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]
