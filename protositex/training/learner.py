"""One worker's model and optimizers, and the steps that change them."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from protositex.data.batches import build_targets, deal
from protositex.data.corpus import Corpus
from protositex.description import read_edit_record
from protositex.devices import read_later, seed_device, to_device
from protositex.model.attention_head import AttentionHead
from protositex.model.clustering_loss import clustering_terms
from protositex.model.encoded import Encoded
from protositex.model.encoder import ClauseEncoder, default_device
from protositex.model.losses import level_counts, level_sums
from protositex.model.pretrained import load_encoder
from protositex.model.prototype_head import PrototypeHead
from protositex.model.spec import build_head
from protositex.places import Place
from protositex.training.engine_state import load_engine, save_engine
from protositex.training.fast_paths import start_engine
from protositex.training.job import Job, local_source
from protositex.training.micro_batches import MicroBatch, micro_batch
from protositex.training.optimizers import (
    HEAD_EPSILON,
    adamw,
    optimizer_state,
    restore_optimizer,
    set_rate,
    step_on,
)
from protositex.training.passes import encode_together
from protositex.training.seeding import Themes
from protositex.training.team import Team

HEAD_DROPOUT = 0.1

# A micro-batch: what the engine reads, and its share of each loss term given the engine's output.
Part = tuple[Any, Callable[[Tensor], Tensor]]


class Learner:
    def __init__(self, job: Job) -> None:
        config = job.config
        self.job = job
        self.team = Team(job.setup.workers)
        self.device = default_device() if job.setup.on_gpu else torch.device("cpu")
        # A mapped file stays readable after a temporary copy of it is removed.
        with job.corpora.reading() as folder:
            self.corpora = {path.stem: Corpus(path) for path in folder.glob("*.arrow")}
        self.corpus = self.corpora["train"]
        self.source: Path | None = None
        if config.start_from and isinstance(job.encoder, Place):
            copies = ExitStack()
            self.source = copies.enter_context(job.encoder.reading())
            weakref.finalize(self, copies.close)
        self.encoder_source = self.source / "encoder" if self.source else local_source(job.encoder)
        self.removed = read_edit_record(self.source).removed if self.source else None
        torch.manual_seed(config.seed)
        mean_tokens = float(self.corpus.token_counts.mean())
        self.engine = start_engine(self.pretrained_encoder(config.dropout), job, mean_tokens)

        torch.manual_seed(config.seed)
        dropout = HEAD_DROPOUT if config.dropout is None else config.dropout
        self.head = build_head(job.spec, self.engine.encoder.size, dropout).to(self.device)
        self.head.label_weights = torch.tensor(job.label_weights, device=self.device)
        parameters = dict(self.head.named_parameters())
        prototypes = parameters.pop("prototypes", None) if config.alternate else None
        self.head_parameters = list(parameters.values())
        self.optimizers = {"head": adamw(self.head_parameters, config.weight_decay, HEAD_EPSILON)}
        if prototypes is not None:
            self.optimizers["prototypes"] = adamw([prototypes], 0.0, HEAD_EPSILON)
        self.themes = Themes()

    def pretrained_encoder(self, dropout: float | None = None) -> ClauseEncoder:
        return load_encoder(self.encoder_source, self.job.encoder_revision, dropout).to(self.device)

    def encode(self, corpus: Corpus, indices: Sequence[int]) -> Encoded:
        return encode_together(
            self.team, self.engine.encoder, self.engine.autocast, corpus, indices
        )

    def classify(self, step: int) -> dict[str, float]:
        """A classification step: everything moves but, if phases alternate, the prototypes."""
        job, head = self.job, self.head
        self.begin_step(step)
        batches = self._own_micro_batches(job.plan.batch(step))
        counts = self.team.sum(torch.stack([batch.counts(head) for batch in batches]).sum(0))
        read_counts = read_later(counts)
        weights = [*job.level_weights, job.theme_weight]
        parts = [(batch.tokens, partial(batch.shares, head, counts)) for batch in batches]
        means = self.descend(parts, weights)

        finest = "prototype" if isinstance(head, AttentionHead) and head.seeded else "clause"
        terms = zip((finest, "sentence", "document", "theme"), means, read_counts(), strict=True)
        total = float(np.dot(weights, means))
        return {"total": total} | {name: mean for name, mean, count in terms if count}

    def begin_step(self, step: int) -> None:
        job = self.job
        # Seeding each step afresh means that a checkpoint needs no random state.
        entropy = np.random.SeedSequence([job.config.seed, 2, step, self.team.rank])
        seed_device(self.device, int(entropy.generate_state(1)[0]))
        factor = job.plan.rate_factor(step)
        set_rate(self.engine.optimizer, factor * job.learning_rate)
        set_rate(self.optimizers["head"], factor * job.head_learning_rate)
        self.engine.encoder.train()
        self.head.train()

    def descend(self, parts: Sequence[Part], weights: Sequence[float]) -> list[float]:
        """Steps the encoder and the head down the weighted sum of the terms, and returns those.

        On a GPU it returns while the encoder's backward pass and step are still under way, so
        that the next batch is built meanwhile.
        """
        by_term = to_device(np.array(weights, np.float32), self.device)
        totals: list[Tensor] = []
        for number, (tokens, shares_of) in enumerate(parts, 1):
            vectors = self.engine.forward(tokens)
            # The head is differentiated apart, so that no engine's scaling touches it.
            detached = vectors.detach().requires_grad_()
            shares = shares_of(detached)
            to_vectors, *to_head = torch.autograd.grad(
                shares, [detached, *self.head_parameters], by_term, materialize_grads=True
            )
            own = [shares.detach(), *to_head]
            totals = list(map(torch.add, totals, own, strict=True)) if totals else own
            if number < len(parts):
                self.engine.backward(vectors, to_vectors, last=False)
        means, *gradients = self.team.sum_each(totals)
        read_means = read_later(means)
        self.engine.backward(vectors, to_vectors, last=True)
        step_on(self.optimizers["head"], self.head_parameters, gradients)
        return read_means()

    def cluster(self, step: int, number: int) -> dict[str, float]:
        """A clustering step: only the prototypes move.

        Load balance and coverage are not sums over documents, so each worker sees the clause
        vectors of the whole batch.
        """
        job, head = self.job, self.head
        assert isinstance(head, PrototypeHead)
        head.eval()
        batch = self.encode(self.corpus, job.plan.clustering_batch(step, number))
        targets = build_targets(batch.examples, job.spec.labels, self.device)
        scores = head(batch.vectors, batch.layout)
        sums = level_sums(head, scores, targets, batch.layout)
        levels = sums / level_counts(head, targets, batch.layout).clamp(min=1)
        classification = levels.new_tensor(job.level_weights) @ levels
        proximity, load, diversity = clustering_terms(
            head, batch.vectors, scores, targets, batch.layout
        )
        terms = torch.stack([proximity, load + diversity, classification])
        total = terms.new_tensor(job.config.alphas) @ terms

        (gradient,) = torch.autograd.grad(total, [head.prototypes])
        optimizer = self.optimizers["prototypes"]
        set_rate(optimizer, job.plan.rate_factor(step) * job.config.prototype_learning_rate)
        # All computed the same gradient, but GPUs may round it differently.
        mean = self.team.sum(gradient.contiguous()) / self.team.size
        step_on(optimizer, [head.prototypes], [mean])
        names = ("total", "proximity", "load_balance", "diversity", "classification")
        values = torch.stack([total, proximity, load, diversity, classification]).tolist()
        return dict(zip(names, values, strict=True))

    def save(self, folder: Path) -> None:
        save_engine(self.engine, self.team, folder)
        if self.team.leads:
            save_file(self.head.state_dict(), folder / "head.safetensors")
            save_file({"rows": self.themes.rows}, folder / "themes.safetensors")
            for name, optimizer in self.optimizers.items():
                save_file(optimizer_state(optimizer), folder / f"{name}-optimizer.safetensors")

    def load(self, folder: Path, steps: int, keep_themes: bool) -> None:
        load_engine(self.engine, folder, steps)
        self.head.load_state_dict(load_file(folder / "head.safetensors"))
        for name, optimizer in self.optimizers.items():
            restore_optimizer(optimizer, load_file(folder / f"{name}-optimizer.safetensors"))
        if keep_themes:
            self.themes = Themes(load_file(folder / "themes.safetensors")["rows"].clone())

    def _own_micro_batches(self, indices: list[int]) -> list[MicroBatch]:
        job, team, corpus = self.job, self.team, self.corpus
        hands = deal(corpus.token_counts[indices].tolist(), team.size * job.setup.accumulation)
        own = [[indices[at] for at in hand] for hand in hands[team.rank :: team.size]]
        return [micro_batch(corpus, one, job.spec.labels, self.themes, self.device) for one in own]
