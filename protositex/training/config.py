"""The one config of a training run: its settings, their defaults and the recipes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from protositex.data.documents import Columns
from protositex.errors import suggest_nearest
from protositex.evaluation.names import MEASURES, parse_floors
from protositex.pair.wording import read_descriptions


def _split_at_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _summing_to_one(weights: tuple[float, float, float]) -> tuple[float, float, float]:
    if not math.isclose(sum(weights), 1, abs_tol=1e-3):
        raise ValueError(f"the three weights must sum to 1, not {sum(weights):g}")
    return weights


def _a_measure(name: str) -> str:
    if name not in MEASURES:
        raise ValueError(f"there is no such measure. {suggest_nearest(name, MEASURES)}".rstrip("."))
    return name


def _as_floors(value: Any) -> dict[str, float]:
    if isinstance(value, Mapping):
        return parse_floors(f"{name}={floor}" for name, floor in value.items())
    return parse_floors(map(str, value if isinstance(value, list) else str(value).split(",")))


Simplex = Annotated[
    tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat],
    BeforeValidator(_split_at_commas),
    AfterValidator(_summing_to_one),
]
Location = Annotated[str, BeforeValidator(lambda x: str(x) if isinstance(x, Path) else x)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

# What the other recipes leave out of the tuning of `default`.
UNTUNED = {"balance": 0.0, "warm_up": 0.2}
RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {**UNTUNED, "lambdas": (0.6, 0.2, 0.2)},
    "baseline": {**UNTUNED, "lambdas": (0, 0, 1), "context": "document"},
    "pair": {**UNTUNED, "context": "document", "window_tokens": 192, "negatives": 2},
}
# The settings that not every recipe reads, by the recipes that do.
READ_ONLY_BY = {
    ("default", "paper"): (
        *("prototype_learning_rate", "alphas", "alternate", "clustering_steps"),
        *("prototypes", "prototype_size", "exemplars"),
    ),
    ("default", "paper", "baseline"): ("lambdas",),
    ("default",): ("theme_weight",),
    ("paper",): (
        *("heads", "similarity", "initialiser", "mask_attention"),
        *("softmax_labels", "sum_and_clamp", "clamp_targets"),
    ),
    ("pair",): ("sampling", "negatives", "shortlist", "similarity_share", "link_weight"),
}


class Config(Columns):
    """A setting left as None is chosen from the data and the machine."""

    model_config = ConfigDict(allow_inf_nan=False)

    recipe: Literal["default", "paper", "baseline", "pair"] = "default"
    """The model: nearest prototypes, the paper's attention head, a plain classifier, or pairs."""
    encoder: Location = "FacebookAI/roberta-large"
    """A Hugging Face text encoder, by name, folder or s3:// URI."""
    start_from: Location | None = None
    """A model to train on from: its weights, its shape and its edits are carried over."""
    task: Literal["multi-label", "single-label"] | None = None
    """Default: single-label if every training row has exactly one label."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the initial weights, the order of the documents and dropout."""

    language: str = "en"
    """The language whose abbreviations the sentence splitter knows."""
    context: Literal["clause", "sentence", "document"] | None = None
    """What the encoder reads at once. Default: chosen by the task and the texts' length."""
    clause_tokens: Annotated[int, Field(ge=8)] = 64
    """A clause with more tokens is halved."""
    window_tokens: Annotated[int, Field(ge=16)] = 512
    """A longer context is read in windows. Never more than the encoder can take."""

    epochs: PositiveFloat | None = None
    """Passes over the training data. Default: about 27 for 200 documents, falling to 3."""
    steps: PositiveInt | None = None
    """Classification steps, in place of `epochs`."""
    batch_size: PositiveInt | None = None
    """Documents in a step, over all workers. Default: 16 to 64, by the size of the data."""
    learning_rate: PositiveFloat | None = None
    """The encoder's peak rate. Default: from 2e-4 down to 2e-5, by its width and the task."""
    head_learning_rate: PositiveFloat | None = None
    """The head's peak rate. Default: 1e-3; for `default`, down to 2e-4 with few labels."""
    prototype_learning_rate: PositiveFloat = 1e-2
    """The prototypes' peak rate."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's decay, on matrices only."""
    dropout: Fraction | None = None
    """Default: the encoder's own rates, and 0.1 in the head."""
    balance: Annotated[float, Field(ge=0, le=1)] = 0.4
    """How far rare labels are weighted up in the loss: from 0, not at all, to 1, in full."""
    objective: Annotated[str, AfterValidator(_a_measure)] = "macro_f1"
    """The validation measure that chooses the best state, and the best trial of a search."""
    floor: Annotated[dict[str, float], BeforeValidator(_as_floors)] | None = None
    """Measures that the best must also reach, as in `sufficiency=95,pointing=90`."""
    patience: PositiveInt = 4
    """Stop after this many evaluations with no better objective."""

    lambdas: Simplex = (0.6, 0.1, 0.3)
    """Weights of the clause (or prototype), sentence and document losses."""
    alphas: Simplex = (0.3, 0.1, 0.6)
    """Weights of proximity, load balance with diversity, and classification, when clustering."""
    warm_up: Fraction = 0.4
    """The share of the steps taken before the prototypes are seeded."""
    alternate: bool = True
    """If not, there are no clustering phases, and the prototypes learn along with the head."""
    classification_steps: PositiveInt | None = None
    """The length of a classification phase. Default: 100, or less in a short run."""
    clustering_steps: PositiveInt | None = None
    """The length of a clustering phase. Default: a tenth of a classification phase."""
    prototypes: PositiveInt | None = None
    """The most per label (default 6). For `paper`, in all (default 4 a label, 32 to 256)."""
    prototype_size: PositiveInt = 256
    """The dimensions of the space in which clauses meet prototypes."""
    exemplars: PositiveInt = 5
    """Training clauses kept for each prototype."""
    theme_weight: NonNegativeFloat | None = None
    """`default` only: keeps prototypes apart by theme. Default: 0.05 if multi-label, else 0.5."""

    heads: PositiveInt = 4
    """`paper` only: attention heads."""
    similarity: Literal["attention", "cosine", "euclidean"] = "attention"
    """`paper` only: how a prototype weighs the clauses."""
    initialiser: Literal["kmeans", "random", "xavier", "kaiming"] = "kmeans"
    """`paper` only: where prototypes start. As printed: random."""
    mask_attention: bool = True
    """`paper` only: a prototype sees only its own clauses, and has a bias. As printed: false."""
    softmax_labels: bool = False
    """`paper` only: a softmax over labels, even in multi-label tasks. As printed: true."""
    sum_and_clamp: bool = False
    """`paper` only: add clause scores up and clamp them at 1. As printed: true."""
    clamp_targets: bool = True
    """`paper` only: 0/1 targets, for prototypes that have clauses. As printed: false."""

    descriptions: Annotated[dict[str, str], BeforeValidator(read_descriptions)] | None = None
    """`pair` only: a YAML or JSON file of words to read in place of labels' names."""
    sampling: Literal["hard", "paper"] = "hard"
    """`pair` only: train on the most similar wrong labels, or on the paper's 2N+1 random pairs."""
    negatives: PositiveInt = 5
    """`pair` only: N, the wrong labels that `sampling` draws for a text. With `paper`, 5."""
    shortlist: NonNegativeInt = 5
    """`pair` only: the most similar labels, with which a text is paired to predict. 0 for all."""
    similarity_share: Fraction = 0.5
    """`pair` only: the share of a logit that is the similarity of text and label, read apart."""
    link_weight: NonNegativeFloat = 2.0
    """`pair` only: the weight of the loss that gives the better label the stronger links."""

    workers: PositiveInt | None = None
    """Training processes. Default: one per visible GPU, or one. In a search, one a trial."""
    worker_gpus: Annotated[float, Field(gt=0, le=1)] = 1
    """The share of a GPU that a worker takes. At 0.25, four trials of a search share one."""
    worker_cpus: PositiveInt | None = None
    """A Ray worker's CPUs, and so its threads. Default: 1 on a cluster, else an equal share."""
    zero_stage: Annotated[int, Field(ge=0, le=3)] | None = None
    """DeepSpeed's ZeRO stage. Default: 2 on several workers; on one, no DeepSpeed."""
    offload_optimizer: bool = False
    """Keep the optimizer's state in host memory. Needs ZeRO, and turns it on."""
    precision: Literal["fp32", "bf16"] | None = None
    """The encoder's precision in training. Default: bf16 where the hardware has it."""
    accumulation: PositiveInt | None = None
    """Micro-batches in a worker's share of a step. Default: as many as keep memory bounded."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    checkpoint_minutes: Annotated[float, Field(ge=0, le=10)] = 8
    """The longest time between checkpoints. Evaluations write one sooner if that costs little."""
    max_failures: NonNegativeInt = 3
    """How often failed workers are restarted before the run fails. A lost node is not counted."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give either epochs or steps, not both")
        if self.recipe == "paper" and self.prototype_size % self.heads:
            raise ValueError(f"heads must divide prototype_size, which is {self.prototype_size}")
        if self.offload_optimizer and self.zero_stage == 0:
            raise ValueError("offload_optimizer needs a zero_stage of 1, 2 or 3")
        if self.recipe in ("baseline", "pair") and self.context != "document":
            raise ValueError(f"{self.recipe} reads whole documents, so leave context out")
        inherits_recipe = self.start_from and "recipe" not in self.model_fields_set
        if self.descriptions and self.recipe != "pair" and not inherits_recipe:
            raise ValueError("only the recipe pair reads descriptions")
        if self.balance and self.recipe == "pair":
            raise ValueError("the recipe pair does not weigh labels, so leave balance out")
        if self.shortlist == 1:
            raise ValueError("a shortlist needs 2 labels or more, or 0 for all")
        if self.worker_gpus < 1 and (self.workers or 1) > 1:
            raise ValueError("one run's workers cannot share a GPU, so leave worker_gpus at 1")
        return self
