"""The `--out` folder of a run, and the rules on when it may be resumed or overwritten."""

import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from protositex.description import DESCRIPTION, check_replaceable, is_model, read_description
from protositex.errors import UserError
from protositex.places import DiskPlace, Place
from protositex.shortages import room_for
from protositex.training.config import make_config

logger = logging.getLogger(__name__)

RUN_FORMAT_VERSION = 1
SCRATCH = ".protositex-scratch-"
MANIFEST = "manifest.json"
RESULTS = ("report.html", "best.yaml", "trials.csv", "search.png")
OWN_NAMES = "|".join(map(re.escape, ("model", "run.json", *RESULTS)))
LITTER = re.compile(rf"{re.escape(SCRATCH)}\w+|\.({OWN_NAMES})(\.\d+)?\.partial")


@dataclass(frozen=True)
class Consent:
    """What the user has allowed a run to do with what is already in its folder."""

    overwrite: bool = False
    resume_changed: bool = False


@dataclass(frozen=True)
class RunFolder:
    root: Place
    command_id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])

    @property
    def model(self) -> Place:
        return self.root / "model"

    @property
    def report(self) -> Place:
        return self.root / "report.html"

    @property
    def checkpoints(self) -> Place:
        return self.root / "checkpoints"

    @property
    def trials(self) -> Place:
        """Of a search: what is known of each trial, and the checkpoints of some."""
        return self.root / "trials"

    @property
    def log(self) -> Place:
        return self.root / "train.log"

    @property
    def scratch(self) -> Place:
        """Tokenised data and half-written checkpoints, removed when the command ends."""
        return self.root / f"{SCRATCH}{self.command_id}"

    @property
    def record(self) -> Place:
        return self.root / "run.json"

    def checkpoints_of(self, trial: int | None) -> Place:
        return self.checkpoints if trial is None else self.trials / f"{trial:03d}"

    def results(self) -> list[Place]:
        """The files that a finished run, or search, has written for people to read."""
        return [place for name in RESULTS if (place := self.root / name).exists()]

    def has_progress(self) -> bool:
        return bool(complete_checkpoints(self.checkpoints) or self.trials.children())

    def has_model(self) -> bool:
        return is_model(self.model)

    def training_of_model(self) -> dict[str, Any]:
        """What the finished model says of the run that made it. Empty if there is none."""
        if not self.has_model():
            return {}
        with (self.model / DESCRIPTION).reading() as file:
            return dict(read_description(file.parent)["training"])

    def holds_model_of(self, run_id: str) -> bool:
        return self.training_of_model().get("run_id") == run_id


def checkpoint_folders(checkpoints: Place) -> list[Place]:
    """Oldest first."""
    return [one for one in checkpoints.children() if one.name.startswith("step-")]


def complete_checkpoints(checkpoints: Place) -> list[Place]:
    return [one for one in checkpoint_folders(checkpoints) if (one / MANIFEST).exists()]


def remove_checkpoint(checkpoint: Place) -> None:
    (checkpoint / MANIFEST).remove()
    checkpoint.remove()


@contextmanager
def claim(root: Place) -> Iterator[RunFolder]:
    """Holds the folder for one run at a time."""
    folder = RunFolder(root)
    with root.claimed():
        _clear_litter(root)
        try:
            with room_for(root):
                yield folder
        finally:
            # The reason for stopping matters more than a store that has gone too.
            with suppress(UserError):
                folder.scratch.remove()


def _clear_litter(root: Place) -> None:
    """What only a command that was killed outright leaves behind."""
    litter = [place for place in root.children() if LITTER.fullmatch(place.name)]
    for place in litter:
        place.remove()
    if litter:
        logger.warning(
            "The last command in %s was killed outright. If nobody did that, the machine may have "
            "run out of memory: try a higher --accumulation, or a smaller --encoder.",
            root,
        )


def begin_or_resume(
    folder: RunFolder, settings: dict[str, Any], fixed: set[str], consent: Consent
) -> str:
    """The id of the run to carry on, or of a new one.

    A checkpoint fits only the `fixed` settings that it was written with. The others
    may differ, if the user says so.
    """
    earlier = _read_record(folder)
    if isinstance(folder.model, DiskPlace):
        check_replaceable(folder.model.path)
    elif not earlier and folder.model.exists() and not folder.has_model():
        # In a run's own folder it would be an upload that was cut short.
        raise UserError(f"{folder.model} is in the way and is not a model. Choose another --out.")
    run_id, before = (earlier["run_id"], earlier["settings"]) if earlier else ("", {})
    if earlier and (newer := settings.keys() - before.keys()):
        # A setting that did not exist yet was at its default.
        defaults = make_config({"recipe": before["recipe"]}).model_dump(mode="json")
        before = before | {key: defaults[key] for key in defaults if key in newer}
    changed = [key for key in before if key in settings and before[key] != settings[key]]
    finished = folder.holds_model_of(run_id)
    if folder.has_model() and not consent.overwrite and (changed or not finished):
        raise UserError(
            f"{folder.model} holds a finished model{_list(changed, before, settings)}. "
            "Choose another --out, or pass --overwrite to replace it."
        )
    if earlier and not changed and not (finished and consent.overwrite):
        return str(run_id)

    if finished or not folder.has_progress():
        _remove_progress(folder)
    elif not consent.resume_changed and not consent.overwrite:
        raise UserError(
            f"{folder.root} holds an unfinished run{_list(changed, before, settings)}. Pass "
            "--resume-changed to carry on from it all the same, or --overwrite to start again."
        )
    elif not consent.resume_changed:
        _remove_progress(folder)
    elif blocking := [key for key in changed if key in fixed]:
        raise UserError(
            f"the checkpoints in {folder.root} cannot be resumed: they are from a run"
            f"{_list(blocking, before, settings)}. Change that back, or pass --overwrite."
        )
    run_id = uuid.uuid4().hex
    record = {"format_version": RUN_FORMAT_VERSION, "run_id": run_id, "settings": settings}
    folder.record.write_json(record)
    return run_id


def recorded_settings(folder: RunFolder) -> dict[str, Any]:
    """Those of the run that last used the folder, if any did."""
    record = _read_record(folder)
    return dict(record["settings"]) if record else {}


def _read_record(folder: RunFolder) -> dict[str, Any] | None:
    if not folder.record.exists():
        filled = [place for place in (folder.checkpoints, folder.trials) if place.children()]
        if theirs := filled + folder.results():
            raise UserError(f"{theirs[0]} belongs to no run here. Choose another --out.")
        return None
    try:
        record: dict[str, Any] = folder.record.read_json()
        if record["format_version"] > RUN_FORMAT_VERSION:
            raise UserError(f"{folder.root} is from a newer ProtoSiTex. Upgrade to resume it.")
        return {key: record[key] for key in ("run_id", "settings")}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{folder.record} is not a run's record. Choose another --out.") from None


def _remove_progress(folder: RunFolder) -> None:
    for checkpoint in checkpoint_folders(folder.checkpoints):
        remove_checkpoint(checkpoint)
    # The report stays with the model that it describes, until both are replaced.
    for place in {folder.trials, *folder.results()} - {folder.report}:
        place.remove()


def _list(keys: list[str], before: dict[str, Any], now: dict[str, Any]) -> str:
    changes = [
        f"other {key}"
        if key in ("data", "descriptions", "labels", "source", "space")
        else f"{key} {before[key]}, not {now[key]}"
        for key in keys
    ]
    return f" with {'; '.join(changes)}" if changes else ""
