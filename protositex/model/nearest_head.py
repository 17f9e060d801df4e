"""The nearest-prototype head: a clause scores by its cosine to a label's closest prototype."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from protositex.data.batches import Layout, Targets
from protositex.model.prototype_head import PrototypeHead
from protositex.model.scores import Scores, argmax_by, centred

# The cosine at which an untrained logit is 0. Measuring from it keeps gain and offset apart.
NEUTRAL_COSINE = 0.4


@dataclass(frozen=True)
class NearestOptions:
    slots: int
    prototype_size: int
    initial_gain: float


class NearestHead(PrototypeHead):
    def __init__(
        self,
        size: int,
        label_count: int,
        multi_label: bool,
        dropout: float,
        options: NearestOptions,
    ) -> None:
        prototypes = torch.randn(label_count, options.slots, options.prototype_size)
        super().__init__(
            size,
            functional.normalize(prototypes, dim=-1),
            dropout,
            pooling="max" if multi_label else "mean",
            exclusive=not multi_label,
        )
        # Until it is seeded, each label has one random prototype.
        self.active[:, 1:] = False
        self.log_gain = nn.Parameter(torch.full((label_count,), options.initial_gain).log())
        self.offset = nn.Parameter(torch.zeros(label_count))

    def forward(self, vectors: Tensor, layout: Layout) -> Scores:
        similarity, slot = self.cosines(self.unit_vectors(vectors)).max(-1)
        labels, slots = self.active.shape
        clauses = self.logits(similarity)
        return Scores(
            clauses,
            *self.pool(clauses, layout),
            bias=self.logits(similarity.new_zeros(labels)),
            cited=slot + slots * torch.arange(labels, device=slot.device),
            similarity=similarity,
        )

    def logits(self, similarity: Tensor) -> Tensor:
        logits = self.log_gain.exp() * (similarity - NEUTRAL_COSINE) + self.offset
        return centred(logits, self.exclusive)


def evidence_clauses(scores: Scores, targets: Targets, layout: Layout) -> tuple[Tensor, Tensor]:
    """For each gold label of each document: its evidence clause, and the label.

    That is the best-scoring clause, among those with a span for the label if there are any.
    """
    owner = layout.document_of_clause
    outside_spans = targets.located[owner] & (targets.clauses == 0)
    eligible = scores.clauses.detach().masked_fill(outside_spans, -torch.inf)
    documents, labels = targets.documents.nonzero(as_tuple=True)
    return argmax_by(eligible, owner, layout.document_count)[documents, labels], labels
