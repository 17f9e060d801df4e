"""Makes the choices that a config leaves open, from the data, the encoder and the hardware."""

import importlib.util
import math
import random
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch

from protositex.data.documents import Document
from protositex.data.segment import split_clauses
from protositex.data.spelling import count_labels
from protositex.data.splits import Splits
from protositex.data.tokenise import Context, Segmenting
from protositex.errors import UserError
from protositex.model.attention_head import AttentionOptions
from protositex.model.encoder import default_device, has_fast_bf16
from protositex.model.nearest_head import NearestOptions
from protositex.model.spec import ModelSpec
from protositex.pair.head import PairOptions
from protositex.pair.wording import choose_wordings
from protositex.training.config import Config
from protositex.training.job import Hardware, Job, Samples, Setup
from protositex.training.plan import Plan
from protositex.training.scarce_labels import weigh_by_rarity

# Tokens in a micro-batch. At these sizes RoBERTa-Large fits a 48 GB card, or a laptop.
GPU_TOKENS = 16_384
CPU_TOKENS = 4096
MOST_SAMPLED = 20_000
MOST_VALIDATED = 5000
MULTI_LABEL_GAIN = 12.0
# Multi-label texts with fewer clauses than this, on average, are read whole.
FEW_CLAUSES = 2.5
FEW_LABELS = 10
CLAUSE_WEIGHT_WITHOUT_SPANS = 0.6


def local_hardware() -> Hardware:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Hardware(gpus, has_fast_bf16(default_device()))


def choose_spec(
    config: Config, labels: list[str], multi_label: bool, positions: int, train: Sequence[Document]
) -> ModelSpec:
    segmenting = Segmenting(
        config.language,
        config.context or _choose_context(config, multi_label, train),
        config.clause_tokens,
        min(config.window_tokens, positions),
        whole_windows=config.recipe == "baseline",
        whole_marks=True,
    )
    nearest = attention = pair = None
    if config.recipe == "default":
        # A softmax over few labels needs little gain, and overfits with more.
        gain = MULTI_LABEL_GAIN if multi_label else max(3 * math.log(len(labels)), 4.0)
        nearest = NearestOptions(config.prototypes or 6, config.prototype_size, gain)
    elif config.recipe == "paper":
        attention = AttentionOptions(
            config.prototypes or min(max(4 * len(labels), 32), 256),
            config.prototype_size,
            config.heads,
            config.similarity,
            config.initialiser,
            config.mask_attention,
            config.softmax_labels,
            config.sum_and_clamp,
            config.clamp_targets,
        )
    elif config.recipe == "pair":
        wordings = choose_wordings(labels, config.descriptions)
        pair = PairOptions(wordings, config.shortlist, config.similarity_share)
    return ModelSpec(labels, multi_label, segmenting, nearest, attention, pair)


def choose_learning_rate(config: Config, spec: ModelSpec, encoder_width: int) -> float:
    """A choice among a few labels is soon learned, and a narrow encoder then overfits at 2e-4."""
    narrow = 1e-4 if not spec.multi_label and len(spec.labels) < FEW_LABELS else 2e-4
    by_width = 2e-5 if encoder_width >= 1024 else 5e-5 if encoder_width >= 768 else narrow
    return config.learning_rate or by_width


def choose_head_rate(config: Config, spec: ModelSpec) -> float:
    """A fast projection overfits a few labels, and a slow one cannot part many."""
    by_labels = min(max(1.5e-5 * len(spec.labels), 2e-4), 1e-3) if spec.nearest else 1e-3
    return config.head_learning_rate or by_labels


def _choose_context(config: Config, multi_label: bool, train: Sequence[Document]) -> Context:
    """A clause that is read alone owes its score to no other. Short texts are best read whole."""
    if not multi_label:
        return "document"
    if config.recipe == "paper":
        return "sentence"
    sample = random.Random(0).sample(range(len(train)), min(len(train), 500))
    clauses = fmean(len(split_clauses(train[at].text, config.language)) for at in sample)
    return "clause" if clauses >= FEW_CLAUSES else "document"


def choose_level_weights(
    config: Config, spec: ModelSpec, has_spans: bool
) -> tuple[float, float, float]:
    """Without spans, all that is known of a clause is that it lacks what its document lacks."""
    if has_spans:
        return config.lambdas
    clauses = CLAUSE_WEIGHT_WITHOUT_SPANS if spec.nearest and spec.multi_label else 0.0
    return clauses, 0.0, 1 - clauses


def choose_theme_weight(config: Config, spec: ModelSpec) -> float:
    """A multi-label loss is a mean over labels, and so much the smaller."""
    if config.theme_weight is not None:
        return config.theme_weight
    return 0.05 if spec.multi_label else 0.5


def choose_label_weights(config: Config, spec: ModelSpec, train: Sequence[Document]) -> list[float]:
    counts = count_labels(train)
    shares = np.array([counts[label] for label in spec.labels]) / len(train)
    return list(map(float, weigh_by_rarity(shares, spec.multi_label, config.balance)))


def choose_setup(config: Config, hardware: Hardware, tokens_per_step: float) -> Setup:
    workers = config.workers or (max(hardware.gpus, 1) if config.worker_gpus == 1 else 1)
    zero_stage = config.zero_stage
    if zero_stage is None and (workers > 1 or config.offload_optimizer):
        zero_stage = 2
    if zero_stage is not None and importlib.util.find_spec("deepspeed") is None:
        raise UserError("sharded training needs DeepSpeed, on Linux. Train with --workers 1.")
    if config.recipe == "pair":
        # Each text is read alone, and beside each of its labels and negatives.
        tokens_per_step *= 2 * config.negatives + 2
    budget = GPU_TOKENS * config.worker_gpus if hardware.gpus else CPU_TOKENS
    return Setup(
        workers=workers,
        on_gpu=hardware.gpus > 0,
        zero_stage=zero_stage,
        offload_optimizer=config.offload_optimizer,
        precision=config.precision or ("bf16" if hardware.fast_bf16 else "fp32"),
        accumulation=config.accumulation or math.ceil(tokens_per_step / workers / budget),
    )


def choose_samples(
    splits: Splits, spec: ModelSpec, plan: Plan, scarce: set[str], as_evaluated: bool
) -> Samples:
    """With `as_evaluated`, the finished model is exactly the one that an evaluation judged."""
    generator = random.Random(plan.seed)
    order = generator.sample(range(len(splits.train)), len(splits.train))
    # A trial of a few steps should not spend its time reading samples.
    budget = min(MOST_SAMPLED, plan.steps * plan.batch_size)
    per_label = min(max(budget // len(spec.labels), 10), 400) if spec.has_prototypes else 0
    held_out = len(splits.validation)
    small = _first_of_each_label(splits.train, order, min(per_label, 60))
    large = _first_of_each_label(splits.train, order, per_label)
    return Samples(
        statistics=sorted(order[:64]),
        scarce=[at for at, one in enumerate(splits.train) if not scarce.isdisjoint(one.labels)],
        small=small,
        large=large,
        final=small if as_evaluated else large,
        validation=sorted(generator.sample(range(held_out), min(held_out, MOST_VALIDATED))),
    )


def _first_of_each_label(documents: Sequence[Document], order: list[int], quota: int) -> list[int]:
    taken: Counter[str | None] = Counter()
    chosen = []
    for index in order:
        labels: Sequence[str | None] = documents[index].labels or [None]
        if any(taken[label] < quota for label in labels):
            taken.update(labels)
            chosen.append(index)
    return sorted(chosen)


def describe(job: Job) -> list[str]:
    """What was chosen, in sentences for the user."""
    plan, setup, sizes = job.plan, job.setup, job.split_sizes
    task = "multi-label" if job.spec.multi_label else "single-label"
    engine = (
        "the plain engine" if setup.zero_stage is None else f"DeepSpeed ZeRO-{setup.zero_stage}"
    )
    epochs = plan.steps * plan.batch_size / plan.documents
    device = "GPU" if setup.on_gpu else "CPU"
    return [
        f"Data: {sizes['train']} training, {sizes['validation']} validation and {sizes['test']} "
        f"test documents; {len(job.spec.labels)} labels; {task}.",
        f"Model: recipe {job.config.recipe} on {job.config.encoder}, reading a "
        f"{job.spec.segmenting.context} at a time.",
        f"Schedule: up to {plan.steps} steps of {plan.batch_size} documents "
        f"({epochs:.1f} epochs) at rate {job.learning_rate:g}.",
        f"Workers: {setup.workers} on the {device}, with {engine}, in {setup.precision}.",
    ]
