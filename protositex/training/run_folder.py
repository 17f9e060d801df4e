"""The `--out` folder of a run, which one command holds at a time."""

import logging
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from protositex.description import DESCRIPTION, is_model, read_description
from protositex.errors import UserError
from protositex.places import Place
from protositex.shortages import room_for

logger = logging.getLogger(__name__)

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
