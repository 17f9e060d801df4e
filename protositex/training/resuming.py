"""The rules on when a run's folder may be resumed or overwritten."""

import uuid
from typing import Any

from protositex.description import check_replaceable
from protositex.errors import UserError
from protositex.places import DiskPlace
from protositex.training.run_folder import Consent, RunFolder, checkpoint_folders, remove_checkpoint
from protositex.training.settings import make_config

RUN_FORMAT_VERSION = 1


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
    except ValueError, KeyError, TypeError:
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
