"""The paper's head: prototypes attend to clauses, and a clause takes its prototype's scores."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from protositex.data.batches import Layout
from protositex.model.prototype_head import SILENT_LOGIT, PrototypeHead
from protositex.model.scores import (
    SMALLEST_PROBABILITY,
    Pooling,
    Scores,
    centred,
    max_by,
    sum_by,
)

Initialiser = Literal["kmeans", "random", "xavier", "kaiming"]
Similarity = Literal["attention", "cosine", "euclidean"]

# Unit vectors are stretched to this length, so that distances and attention are not flat.
RADIUS = 8.0


@dataclass(frozen=True)
class AttentionOptions:
    """The head's shape, and which departures from the printed equations are on."""

    prototypes: int
    prototype_size: int
    heads: int
    similarity: Similarity
    initialiser: Initialiser
    mask_attention: bool
    softmax_labels: bool
    sum_and_clamp: bool
    clamp_targets: bool


class AttentionHead(PrototypeHead):
    def __init__(
        self,
        size: int,
        label_count: int,
        multi_label: bool,
        dropout: float,
        options: AttentionOptions,
    ) -> None:
        repaired: Pooling = "max" if multi_label else "mean"
        super().__init__(
            size,
            _initial_prototypes(options),
            dropout,
            pooling="clamped_sum" if options.sum_and_clamp else repaired,
            exclusive=not (multi_label or options.sum_and_clamp or options.softmax_labels),
        )
        self.options = options
        self.one_softmax = options.softmax_labels or (options.sum_and_clamp and not multi_label)
        width = options.prototype_size
        self.query, self.key, self.value, self.merge = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.classifier = nn.Sequential(
            nn.Linear(width, 256),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(256, 64),
            nn.ReLU(),
            nn.Linear(64, label_count),
        )
        self.label_bias = nn.Parameter(torch.zeros(options.prototypes, label_count))
        # Scores the clauses until k-means has something to cluster.
        self.warm_up = nn.Linear(width, label_count)
        self.seeded.fill_(options.initialiser != "kmeans")

    def forward(self, vectors: Tensor, layout: Layout) -> Scores:
        units = self.unit_vectors(vectors)
        if not self.seeded:
            clauses = self.warm_up_logits(units)
            return Scores(clauses, *self.pool(clauses, layout), self.warm_up.bias)
        similarity, nearest = self.cosines(units)[:, 0].max(-1)
        owner = nearest if self.disabled is None else self.claims(units)[0][:, 0]
        prototypes = self._prototype_logits(self._attend(units, owner, layout))
        clauses = prototypes[layout.document_of_clause, owner]
        if self.disabled is not None:
            silence = 0.0 if self.pooling == "mean" else SILENT_LOGIT
            clauses = clauses.masked_fill(self.disabled[0, owner, None], silence)
        mean_bias = (self.label_bias * self.active.T).sum(0) / self.active.sum()
        return Scores(
            clauses,
            *self.pool(clauses, layout),
            bias=centred(mean_bias, self.exclusive),
            cited=nearest[:, None].expand_as(clauses),
            similarity=similarity[:, None].expand_as(clauses),
            prototypes=prototypes,
        )

    def warm_up_logits(self, units: Tensor) -> Tensor:
        return centred(self.warm_up(RADIUS * units), self.exclusive)

    def _attend(self, units: Tensor, nearest: Tensor, layout: Layout) -> Tensor:
        """Equation 1, `[documents, prototypes, size]`.

        The softmax runs over a list of (clause, prototype) pairs and not over a masked matrix,
        so a prototype with no clause gets zeros, never NaN.
        """
        count, heads = self.options.prototypes, self.options.heads
        clause = torch.arange(len(units), device=units.device)
        prototype = nearest
        if not self.options.mask_attention:
            clause = clause.repeat_interleave(count)
            prototype = torch.arange(count, device=units.device).repeat(len(units))
        rows, row_count = (
            layout.document_of_clause[clause] * count + prototype,
            layout.document_count * count,
        )

        clauses, prototypes = RADIUS * units, RADIUS * self.unit_prototypes()[0]
        affinity = self._affinity(clauses, prototypes, clause, prototype)
        weights = (affinity - max_by(affinity.detach(), rows, row_count)[rows]).exp()
        weights = weights / sum_by(weights, rows, row_count)[rows]
        values = self.value(clauses)[clause].unflatten(-1, (heads, -1))
        attended = sum_by((weights[..., None] * values).flatten(1), rows, row_count)
        merged: Tensor = self.merge(attended)
        return merged.view(layout.document_count, count, self.options.prototype_size)

    def _affinity(
        self, clauses: Tensor, prototypes: Tensor, clause: Tensor, prototype: Tensor
    ) -> Tensor:
        """`[pairs, heads]`; the two plain similarities are the same for every head."""
        if self.options.similarity == "cosine":
            return (clauses[clause] * prototypes[prototype]).sum(-1, keepdim=True) / RADIUS
        if self.options.similarity == "euclidean":
            difference = clauses[clause] - prototypes[prototype]
            return -difference.square().sum(-1, keepdim=True).clamp(min=1e-8).sqrt()
        products: Tensor = self.key(clauses)[clause] * self.query(prototypes)[prototype]
        by_head: Tensor = products.unflatten(-1, (self.options.heads, -1))
        return by_head.sum(-1) / math.sqrt(by_head.shape[-1])

    def _prototype_logits(self, attended: Tensor) -> Tensor:
        """Equation 2."""
        logits: Tensor = self.classifier(attended)
        if self.options.mask_attention:
            logits = logits + self.label_bias
        if self.one_softmax:
            return torch.logit(logits.softmax(-1), SMALLEST_PROBABILITY)
        return centred(logits, self.exclusive)


def _initial_prototypes(options: AttentionOptions) -> Tensor:
    prototypes = torch.randn(options.prototypes, options.prototype_size)
    if options.initialiser == "xavier":
        nn.init.xavier_uniform_(prototypes)
    elif options.initialiser == "kaiming":
        nn.init.kaiming_normal_(prototypes)
    elif options.initialiser == "kmeans":
        prototypes = functional.normalize(prototypes, dim=-1)
    return prototypes[None]
