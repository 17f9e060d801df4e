"""Reads the JSON files of a model folder, which needs no PyTorch."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from protositex.editing.record import EditRecord
from protositex.errors import UserError
from protositex.explain.prototypes import Prototype
from protositex.places import Place
from protositex.storage import read_json

FORMAT_VERSION = 2
DESCRIPTION = "model.json"
PROTOTYPES = "prototypes.json"
HEAD = "head.safetensors"
SEEN = "seen.safetensors"
EDITS = "edits.json"


def is_model(folder: Path | Place) -> bool:
    return all((folder / name).exists() for name in (DESCRIPTION, HEAD))


def check_replaceable(path: Path) -> None:
    if path.exists() and not (path.is_dir() and (is_model(path) or not any(path.iterdir()))):
        raise UserError(f"{path} is in the way and is not a model. Move it, or save elsewhere.")


def find_model(path: Path) -> Path:
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise UserError(
        f"{path} is not a model: it has no {DESCRIPTION}. Name the `model` folder of a finished "
        "training run."
    )


def read_description(folder: Path) -> dict[str, Any]:
    try:
        description: dict[str, Any] = read_json(folder / DESCRIPTION)
        version = int(description["format_version"])
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise damaged(folder, error) from error
    if version > FORMAT_VERSION:
        raise UserError(
            f"{folder} has format {version}, and this version of ProtoSiTex reads formats up to "
            f"{FORMAT_VERSION}. Upgrade ProtoSiTex."
        )
    return description


def read_prototypes(folder: Path) -> list[Prototype]:
    try:
        return TypeAdapter(list[Prototype]).validate_json((folder / PROTOTYPES).read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(folder, error) from error


def read_edit_record(folder: Path) -> EditRecord:
    """A model that was never edited has no such file."""
    if not (folder / EDITS).exists():
        return EditRecord()
    try:
        return TypeAdapter(EditRecord).validate_json((folder / EDITS).read_bytes())
    except (OSError, ValueError) as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, error: Exception) -> UserError:
    return UserError(f"the model in {folder} is damaged ({error!r}). Copy it again, whole.")
