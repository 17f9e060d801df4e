"""The trials of a search. Each is a JSON file, from which an interrupted search continues."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

from protositex.errors import UserError
from protositex.places import Place

Status = Literal["running", "finished", "pruned", "failed"]


@dataclass
class Evaluation:
    step: int
    merit: float
    measures: dict[str, float]


@dataclass
class Trial:
    number: int
    origin: str
    """`defaults`, `paper`, `given` or `drawn`."""
    settings: dict[str, Any]
    status: Status = "running"
    planned_steps: int = 0
    evaluations: list[Evaluation] = field(default_factory=list)
    error: str = ""

    @property
    def steps(self) -> int:
        return self.evaluations[-1].step if self.evaluations else 0

    @property
    def best(self) -> Evaluation | None:
        """Of two that score alike, the later: the state that training keeps."""
        return max(self.evaluations, key=lambda one: (one.merit, one.step), default=None)

    def record(self, evaluation: Evaluation) -> None:
        # After a restart, the steps since the last checkpoint are taken again.
        earlier = [one for one in self.evaluations if one.step < evaluation.step]
        self.evaluations = [*earlier, evaluation]


def winner(trials: list[Trial]) -> Trial | None:
    """The best of those that ran to their end; the earliest, among equals."""
    merits = [
        (one.best.merit, -one.number, one)
        for one in trials
        if one.status == "finished" and one.best
    ]
    return max(merits)[-1] if merits else None


def save_trial(trial: Trial, folder: Place) -> None:
    (folder / f"{trial.number:03d}.json").write_json(TypeAdapter(Trial).dump_python(trial))


def read_trials(folder: Place) -> list[Trial]:
    trials = []
    for place in folder.children():
        if place.name.endswith(".json") and not place.name.startswith("."):
            try:
                trials.append(TypeAdapter(Trial).validate_python(place.read_json()))
            except ValueError:
                raise UserError(
                    f"{place} is damaged. Restore it, or remove {folder} to start again."
                ) from None
    return sorted(trials, key=lambda trial: trial.number)
