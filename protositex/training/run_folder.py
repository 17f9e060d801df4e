"""The `--out` folder of a run, and the rules on when it may be resumed or overwritten."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from protositex.description import check_replaceable, is_model, read_description
from protositex.errors import UserError
from protositex.storage import read_json, remove_folder, write_json

RUN_FORMAT_VERSION = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Consent:
    """What the user has allowed a run to do with what is already in its folder."""

    overwrite: bool = False
    resume_changed: bool = False
    trust_checkpoint: bool = False


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def scratch(self) -> Path:
        """Tokenised data and half-written checkpoints, removed when the command ends."""
        return self.path / ".protositex-scratch"

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    def corpus(self, split: str) -> Path:
        return self.scratch / f"{split}.arrow"

    def complete_checkpoints(self) -> list[Path]:
        """Those that have a manifest, oldest first."""
        return sorted(path.parent for path in self.checkpoints.glob(f"step-*/{MANIFEST}"))

    def holds_model_of(self, run_id: str) -> bool:
        return (
            is_model(self.model)
            and read_description(self.model)["training"].get("run_id") == run_id
        )


@contextmanager
def claim(path: Path) -> Iterator[RunFolder]:
    """Holds the folder for one run at a time."""
    folder = RunFolder(path.resolve())
    lock = FileLock(folder.path / ".lock", blocking=False)
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"another run is using {path}. Wait for it, or change --out.") from None
    except OSError as error:
        raise UserError(f"cannot write to {path}: {error.strerror}. Change --out.") from None
    try:
        remove_folder(folder.scratch)
        folder.scratch.mkdir()
        yield folder
    finally:
        remove_folder(folder.scratch)
        lock.release()


def begin_or_resume(
    folder: RunFolder, settings: dict[str, Any], fixed: set[str], consent: Consent
) -> str:
    """The id of the run to carry on, or of a new one.

    A checkpoint fits only the `fixed` settings that it was written with. The others
    may differ, if the user says so.
    """
    check_replaceable(folder.model)
    earlier = _read_record(folder)
    run_id, before = (earlier["run_id"], earlier["settings"]) if earlier else ("", {})
    changed = [key for key in before if key in settings and before[key] != settings[key]]
    finished = folder.holds_model_of(run_id)
    if is_model(folder.model) and not consent.overwrite and (changed or not finished):
        raise UserError(
            f"{folder.model} holds a finished model{_list(changed, before, settings)}. "
            "Choose another --out, or pass --overwrite to replace it."
        )
    if earlier and not changed and not (finished and consent.overwrite):
        return str(run_id)

    if finished or not folder.complete_checkpoints():
        _remove_checkpoints(folder)
    elif not consent.resume_changed and not consent.overwrite:
        raise UserError(
            f"{folder.path} holds an unfinished run{_list(changed, before, settings)}. Pass "
            "--resume-changed to carry on from it all the same, or --overwrite to start again."
        )
    elif not consent.resume_changed:
        _remove_checkpoints(folder)
    elif blocking := [key for key in changed if key in fixed]:
        raise UserError(
            f"the checkpoints in {folder.path} cannot be resumed: they are from a run"
            f"{_list(blocking, before, settings)}. Change that back, or pass --overwrite."
        )
    run_id = uuid.uuid4().hex
    record = {"format_version": RUN_FORMAT_VERSION, "run_id": run_id, "settings": settings}
    write_json(folder.record, record)
    return run_id


def recorded_settings(folder: RunFolder) -> dict[str, Any]:
    """Those of the run that last used the folder, if any did."""
    record = _read_record(folder)
    return dict(record["settings"]) if record else {}


def _read_record(folder: RunFolder) -> dict[str, Any] | None:
    if not folder.record.exists():
        if folder.checkpoints.is_dir() and any(folder.checkpoints.iterdir()):
            raise UserError(f"{folder.checkpoints} belongs to no run here. Choose another --out.")
        return None
    try:
        record: dict[str, Any] = read_json(folder.record)
        version, _, _ = record["format_version"], record["run_id"], record["settings"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder.record} is not a run's record. Choose another --out.") from None
    if version > RUN_FORMAT_VERSION:
        raise UserError(f"{folder.path} is from a newer ProtoSiTex. Upgrade to resume it.")
    return record


def _remove_checkpoints(folder: RunFolder) -> None:
    for checkpoint in folder.checkpoints.glob("step-*"):
        remove_folder(checkpoint)


def _list(keys: list[str], before: dict[str, Any], now: dict[str, Any]) -> str:
    changes = [
        f"other {key}" if key in ("data", "labels") else f"{key} {before[key]}, not {now[key]}"
        for key in keys
    ]
    return f" with {'; '.join(changes)}" if changes else ""
