"""Keeps a run's checkpoint artifacts the same as the checkpoints that training has kept."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from protositex.places import DiskPlace, Place
from protositex.training.run_folder import MANIFEST

CHECKPOINTS = "checkpoints"


def mirror_checkpoints(repository: ArtifactRepository, places: Sequence[Place]) -> None:
    """Checkpoints on S3 are not copied: `checkpoints.json` names them."""
    kept = [place.path for place in places if isinstance(place, DiskPlace)]
    # Training does not wait for the tracker, and may have pruned some of these already.
    wanted = {f"{CHECKPOINTS}/{path.name}": path for path in kept if (path / MANIFEST).exists()}
    if not wanted:
        return
    logged = {entry.path for entry in repository.list_artifacts(CHECKPOINTS)}
    whole = {name for name in logged & wanted.keys() if _has_manifest(repository, name)}
    for name, folder in wanted.items():
        if name not in whole:
            _log_checkpoint(repository, folder, name)
    for name in logged - wanted.keys():
        repository.delete_artifacts(name)


def _has_manifest(repository: ArtifactRepository, name: str) -> bool:
    return any(entry.path == f"{name}/{MANIFEST}" for entry in repository.list_artifacts(name))


def _log_checkpoint(repository: ArtifactRepository, folder: Path, name: str) -> None:
    files = [path for path in folder.rglob("*") if path.is_file()]
    # The manifest goes last, so that an interrupted upload does not look complete.
    for path in sorted(files, key=lambda path: path.name == MANIFEST):
        parent = Path(name) / path.parent.relative_to(folder)
        try:
            if isinstance(repository, LocalArtifactRepository):
                _link(path, Path(repository.artifact_dir) / parent / path.name)
            else:
                repository.log_artifact(str(path), parent.as_posix())
        except FileNotFoundError:
            return  # Pruned meanwhile. A newer checkpoint is on its way.


def _link(source: Path, target: Path) -> None:
    """On one file system, a hard link costs no space and outlives the run's folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
