"""Writes, verifies and prunes checkpoints.

Each worker writes its shard to a folder of its own, and the caller's `publish` merges those
into the run's storage. The manifest, with the hash of every file, is written last: without
one, a folder is not a checkpoint.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from protositex.errors import UserError
from protositex.places import DiskPlace, Place
from protositex.shortages import room_for
from protositex.storage import file_digest, read_json, write_json
from protositex.training.best_state import BestState
from protositex.training.events import Checkpointed, Notice, Report
from protositex.training.job import Job
from protositex.training.learner import Learner
from protositex.training.run_folder import (
    MANIFEST,
    checkpoint_folders,
    complete_checkpoints,
    remove_checkpoint,
)

STANDING = "standing.json"
# Weights and two moments, in fp32.
BYTES_PER_PARAMETER = 12
# Checkpoints of no more than this for each second of training take about 2% of a run's time.
BYTES_PER_SECOND = 10_000_000


@dataclass
class Standing:
    """How far a run has come."""

    run_id: str
    fingerprint: str
    step: int = 0
    best_step: int | None = None
    best_merit: float = 0.0
    evaluations_without_gain: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    """The losses and measures of each step, for the report."""

    def record(self, merit: float) -> None:
        gained = self.best_step is None or merit > self.best_merit
        self.evaluations_without_gain = 0 if gained else self.evaluations_without_gain + 1
        # Of two states that score alike, the one that has trained longer is kept.
        if gained or merit == self.best_merit:
            self.best_step, self.best_merit = self.step, merit


# Every worker calls it with its shard, the folder that the shards form, and the run's standing.
Publish = Callable[[Path, Place, Standing], None]


def move_into_place(shard: Path, destination: Place, standing: Standing) -> None:
    with destination.writing() as path:
        shard.rename(path)


class Checkpoints:
    def __init__(self, job: Job, learner: Learner, report: Report, publish: Publish) -> None:
        self.job = job
        self.learner = learner
        self.team = learner.team
        self.report = report
        self.publish = publish
        self.best = BestState(learner)
        self.last_saved = time.monotonic()

    def after_step(self, standing: Standing, evaluated: bool) -> None:
        """Writes a checkpoint if one is due, and otherwise keeps a new best state in memory."""
        is_best = standing.best_step == standing.step
        if self.team.from_leader(lambda: self._is_due(evaluated)):
            if is_best:
                self.best.release()
            self.save(standing)
        elif is_best:
            self.best.hold()

    def _is_due(self, evaluated: bool) -> bool:
        job, seconds = self.job, time.monotonic() - self.last_saved
        worth_it = seconds >= job.encoder_parameters * BYTES_PER_PARAMETER // BYTES_PER_SECOND
        # A trial may end at any evaluation, and the winner is finished by other workers.
        if evaluated and (worth_it or job.competes):
            return True
        return seconds >= 60 * job.config.checkpoint_minutes

    def save(self, standing: Standing) -> None:
        destination, scratch = self._place(standing.step), self.job.folder.scratch
        # A run's own disk has room for its checkpoints, and lets a shard be moved, not copied.
        parent = scratch.path if isinstance(scratch, DiskPlace) else None
        with (
            room_for(f"a checkpoint in {self.job.folder.root if parent else gettempdir()}"),
            TemporaryDirectory(prefix="protositex-", dir=parent) as temporary,
        ):
            shard = Path(temporary) / "shard"
            shard.mkdir()
            self.learner.save(shard)
            if self.team.leads:
                write_json(shard / STANDING, vars(standing))
                self.best.save(shard)
                remove_checkpoint(destination)
            parts = self.team.gather(_hash_files(shard))
            self.publish(shard, destination, standing)
        self.team.gather("published")
        if self.team.leads:
            hashes = {name: digest for part in parts for name, digest in part.items()}
            (destination / MANIFEST).write_json({"files": hashes})
            self.report(Checkpointed(self._prune(standing)))
        self.last_saved = time.monotonic()

    def resume(self) -> Standing:
        """Loads the newest sound checkpoint, if there is one."""
        job = self.job
        found = self.team.from_leader(lambda: complete_checkpoints(job.checkpoints))
        for place in reversed(found):
            standing = self._load(place)
            if standing is None:
                continue
            if standing.run_id != job.run_id and standing.step >= job.plan.steps:
                raise UserError(
                    f"{place} has taken {standing.step} steps, and these settings allow only "
                    f"{job.plan.steps}. Raise --steps, or remove {job.checkpoints} to start again."
                )
            self.report(Notice(f"Resuming from step {standing.step}."))
            if standing.run_id == job.run_id:
                return standing
            # Scores from other data or settings cannot be compared with those to come.
            self.best.release()
            return Standing(job.run_id, job.fingerprint, standing.step, history=standing.history)
        if found:
            raise UserError(
                f"no checkpoint in {job.checkpoints} matches its manifest. Restore them, or "
                "remove that folder to start again."
            )
        return Standing(job.run_id, job.fingerprint)

    def load_best(self, standing: Standing) -> int:
        """Returns the step of the state that the learner now holds."""
        best = standing.best_step
        if best is None or best == standing.step:
            best = standing.step
        elif self.best.is_held:
            self.best.restore()
        elif self._load(self._place(best)) is None:
            best = standing.step
        self.best.release()
        return best

    def _load(self, place: Place) -> Standing | None:
        """Gives the learner the checkpoint's state, unless a file is damaged."""
        if self.team.from_leader(place.exists):
            with place.reading() as folder:
                if all(self.team.gather(_is_whole(folder))):
                    standing = Standing(**read_json(folder / STANDING))
                    same_data = standing.fingerprint == self.job.fingerprint
                    self.learner.load(folder, standing.step, keep_themes=same_data)
                    self.best.load(folder)
                    return standing
        self.report(Notice(f"The checkpoint {place} is damaged, and is passed over."))
        return None

    def _place(self, step: int) -> Place:
        return self.job.checkpoints / f"step-{step:08d}"

    def _prune(self, standing: Standing) -> list[Place]:
        """Keeps the last two and the best."""
        newest = self._place(standing.step).name
        complete = [one for one in complete_checkpoints(self.job.checkpoints) if one.name <= newest]
        best = self._place(standing.best_step or standing.step)
        kept = [one for one in complete if one in (best, *complete[-2:])]
        for place in checkpoint_folders(self.job.checkpoints):
            if place not in kept:
                remove_checkpoint(place)
        return kept


def _is_whole(folder: Path) -> bool:
    """Whether the folder holds exactly the files of its manifest."""
    try:
        return bool(_hash_files(folder) == read_json(folder / MANIFEST)["files"])
    except OSError, ValueError, KeyError, TypeError:
        return False


def _hash_files(folder: Path) -> dict[str, str]:
    # File managers drop hidden files into folders, and nothing here loads one.
    files = [path for path in folder.glob("[!.]*") if path.is_file() and path.name != MANIFEST]
    return {path.name: file_digest(path) for path in files}
