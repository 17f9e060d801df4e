"""A job: everything that a worker needs, decided once before any worker starts."""

from dataclasses import dataclass
from pathlib import Path

from protositex.model.encoder import Precision
from protositex.model.spec import ModelSpec
from protositex.places import Place
from protositex.training.config import Config
from protositex.training.plan import Plan
from protositex.training.run_folder import RunFolder


@dataclass(frozen=True)
class Hardware:
    """What the machine, or the cluster, has to offer."""

    gpus: int
    fast_bf16: bool


@dataclass(frozen=True)
class Setup:
    """How the work is spread. None of it changes what is computed, beyond rounding."""

    workers: int
    on_gpu: bool
    zero_stage: int | None
    """None for the plain engine."""
    offload_optimizer: bool
    precision: Precision
    accumulation: int


@dataclass(frozen=True)
class Samples:
    """Bounded, fixed samples of documents, by their index in a split."""

    statistics: list[int]
    """Of training: standardises clause vectors."""
    scarce: list[int]
    """Of training: all that have a scarce label."""
    small: list[int]
    """Of training: finds exemplars at each evaluation."""
    large: list[int]
    """Of training: seeds the prototypes."""
    final: list[int]
    """Of training: finds the final exemplars."""
    validation: list[int]
    """Of validation: scores each evaluation."""


@dataclass(frozen=True)
class Job:
    config: Config
    spec: ModelSpec
    plan: Plan
    setup: Setup
    samples: Samples
    folder: RunFolder
    corpora: Place
    """The tokenised splits, which the trials of a search share."""
    encoder: Place | str
    """A folder, or a name on the model hub. With `start_from`, a copy of that whole model."""
    run_id: str
    """Stays the same for as long as the data and the settings that shape the model do."""
    fingerprint: str
    """Of the data."""
    encoder_revision: str | None
    encoder_parameters: int
    learning_rate: float
    head_learning_rate: float
    level_weights: tuple[float, float, float]
    theme_weight: float
    label_weights: list[float]
    """By label: how much more its documents count in the loss."""
    scarce_labels: list[str]
    has_spans: bool
    split_sizes: dict[str, int]
    trial: int | None = None
    """Its number in a search."""
    won: bool = False
    writes_report: bool = True

    @property
    def checkpoints(self) -> Place:
        return self.folder.checkpoints_of(self.trial)

    @property
    def competes(self) -> bool:
        """Until it has won, a trial can be stopped, reads no test split, and has no model."""
        return self.trial is not None and not self.won


def local_source(encoder: Place | str) -> Path | str:
    return encoder if isinstance(encoder, str) else encoder.cached()
