"""Writes, verifies and prunes checkpoints.

Each worker writes its shard to a folder of its own, and the caller's `publish` merges those
into the run's storage. The manifest, with the hash of every file, is written last: without
one, a folder is not a checkpoint.
"""

import hashlib
import hmac
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from protositex.errors import UserError
from protositex.storage import read_json, remove_folder, write_json
from protositex.training.events import Checkpointed, Notice, Report
from protositex.training.job import Job
from protositex.training.learner import Learner
from protositex.training.run_folder import MANIFEST
from protositex.training.trust import sign


@dataclass
class Standing:
    """How far a run has come."""

    run_id: str
    fingerprint: str
    step: int = 0
    best_step: int | None = None
    best_score: float = 0.0
    evaluations_without_gain: int = 0

    def record(self, score: float) -> None:
        gained = self.best_step is None or score > self.best_score
        self.evaluations_without_gain = 0 if gained else self.evaluations_without_gain + 1
        # Of two states that score alike, the one that has trained longer is kept.
        if score >= self.best_score:
            self.best_step, self.best_score = self.step, score


# Every worker calls it with its shard, the folder that the shards form, and the run's standing.
Publish = Callable[[Path, Path, Standing], None]


def move_into_place(shard: Path, destination: Path, standing: Standing) -> None:
    destination.parent.mkdir(exist_ok=True)
    shard.rename(destination)


class Checkpoints:
    def __init__(self, job: Job, learner: Learner, report: Report, publish: Publish) -> None:
        self.job = job
        self.learner = learner
        self.team = learner.team
        self.report = report
        self.publish = publish

    def save(self, standing: Standing) -> None:
        destination = self._path(standing.step)
        shard = self.job.folder.scratch / f"shard-{self.team.rank}"
        remove_folder(shard)
        shard.mkdir()
        self.learner.save(shard)
        if self.team.leads:
            write_json(shard / "standing.json", asdict(standing))
            remove_folder(destination)
        hashes = {k: v for part in self.team.gather(_hash_files(shard)) for k, v in part.items()}
        self.publish(shard, destination, standing)
        remove_folder(shard)
        self.team.gather("published")
        if self.team.leads:
            signature = sign(hashes, self.job.signing_key)
            write_json(destination / MANIFEST, {"files": hashes, "signature": signature})
            self.report(Checkpointed(standing.step, self._prune(standing)))

    def resume(self) -> Standing:
        """Loads the newest sound checkpoint, if there is one."""
        job = self.job
        found = self.team.from_leader(job.folder.complete_checkpoints)
        for folder in reversed(found):
            if not self._is_sound(folder):
                continue
            standing = Standing(**read_json(folder / "standing.json"))
            if standing.run_id != job.run_id and standing.step >= job.plan.steps:
                raise UserError(
                    f"{folder} has taken {standing.step} steps, and these settings allow only "
                    f"{job.plan.steps}. Raise --steps, or remove {folder.parent} to start again."
                )
            self.learner.load(folder, keep_themes=standing.fingerprint == job.fingerprint)
            self.report(Notice(f"Resuming from step {standing.step}."))
            if standing.run_id == job.run_id:
                return standing
            # Scores from other data or settings cannot be compared with those to come.
            return Standing(job.run_id, job.fingerprint, standing.step)
        if found:
            raise UserError(
                f"no checkpoint in {job.folder.checkpoints} matches its manifest. Restore them, or "
                "remove that folder to start again."
            )
        return Standing(job.run_id, job.fingerprint)

    def load_best(self, standing: Standing) -> int:
        """Returns the step of the state that the learner now holds."""
        best = standing.best_step
        if best is None or best == standing.step or not self._is_sound(self._path(best)):
            return standing.step
        self.learner.load(self._path(best), keep_themes=False)
        return best

    def _path(self, step: int) -> Path:
        return self.job.folder.checkpoints / f"step-{step:08d}"

    def _prune(self, standing: Standing) -> list[Path]:
        """Keeps the last two and the best."""
        complete = self.job.folder.complete_checkpoints()
        kept = [path for path in complete if path <= self._path(standing.step)][-2:]
        if standing.best_step is not None and self._path(standing.best_step) not in kept:
            kept.insert(0, self._path(standing.best_step))
        for path in set(self.job.folder.checkpoints.glob("step-*")) - set(kept):
            (path / MANIFEST).unlink(missing_ok=True)
            remove_folder(path)
        return kept

    def _is_sound(self, folder: Path) -> bool:
        whole, ours = self.team.from_leader(lambda: _verify(folder, self.job.signing_key))
        if not whole:
            self.report(Notice(f"The checkpoint {folder} is damaged, and is passed over."))
        elif self.job.setup.zero_stage is not None and not (ours or self.job.trust_checkpoint):
            raise UserError(
                f"{folder} was not written by a run of yours on this machine. DeepSpeed's "
                "checkpoints are pickles, which can run code. Pass --trust-checkpoint if you "
                f"trust its source, or remove {folder.parent} to start again."
            )
        return whole


def _verify(folder: Path, key: bytes) -> tuple[bool, bool]:
    """Whether the folder holds exactly the files of its manifest, and whether `key` signed it."""
    try:
        manifest = read_json(folder / MANIFEST)
        hashes = _hash_files(folder)
        return hashes == manifest["files"], hmac.compare_digest(
            sign(hashes, key), manifest["signature"]
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False, False


def _hash_files(folder: Path) -> dict[str, str]:
    hashes = {}
    for path in folder.rglob("*"):
        # File managers drop hidden files into folders, and nothing here loads one.
        if path.is_file() and path != folder / MANIFEST and not path.name.startswith("."):
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            hashes[path.relative_to(folder).as_posix()] = digest
    return hashes
