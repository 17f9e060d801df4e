"""What every head computes: clause logits, pooled into sentences and documents."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from protositex.data.batches import Layout

Pooling = Literal["max", "mean", "clamped_sum"]

SMALLEST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Scores:
    """Logits at each level, with a column per label, and what they were computed from."""

    clauses: Tensor
    sentences: Tensor
    documents: Tensor
    bias: Tensor
    """By label: the part of a logit that no clause accounts for."""
    cited: Tensor | None = None
    """By clause and label: the prototype behind the logit, as a row of all prototypes."""
    similarity: Tensor | None = None
    """By clause and label: the cosine between the clause and the cited prototype."""
    prototypes: Tensor | None = None
    """By document, prototype and label: the attention head's logits."""
    cosines: Tensor | None = None
    """By clause, label and slot: the nearest-prototype head's, kept only in training."""


class Head(nn.Module):
    """Turns clause vectors into scores. Heads stay in fp32, whatever the encoder's precision."""

    label_weights: Tensor | None
    """In training, by label: how much more its documents count in the loss."""

    def __init__(self, pooling: Pooling, exclusive: bool) -> None:
        super().__init__()
        self.pooling: Pooling = pooling
        # Whether labels compete in a softmax, or each has a sigmoid of its own.
        self.exclusive = exclusive
        self.register_buffer("label_weights", None, persistent=False)

    def forward(self, vectors: Tensor, layout: Layout) -> Scores:
        raise NotImplementedError

    def pool(self, clauses: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """The logits of the sentences, and of the documents."""
        sentence_count = len(layout.document_of_sentence)
        return (
            pool(clauses, layout.sentence_of_clause, sentence_count, self.pooling),
            pool(clauses, layout.document_of_clause, layout.document_count, self.pooling),
        )


def pool(logits: Tensor, groups: Tensor, count: int, pooling: Pooling) -> Tensor:
    if pooling == "clamped_sum":
        return torch.logit(sum_by(logits.sigmoid(), groups, count), SMALLEST_PROBABILITY)
    if pooling == "mean":
        sizes = sum_by(logits.new_ones(len(logits), 1), groups, count)
        return sum_by(logits, groups, count) / sizes.clamp(min=1)
    return max_by(logits, groups, count)


def sum_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add(0, groups, values)


def max_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The largest value in each column of each group of rows; 0 for a group with no rows."""
    empty = values.new_zeros(count, values.shape[1])
    index = groups[:, None].expand_as(values)
    return empty.scatter_reduce(0, index, values, "amax", include_self=False)


def argmax_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The row of the largest value in each column of each group; the first, among equals."""
    rows = torch.arange(len(values), device=values.device)[:, None]
    is_largest = values == max_by(values, groups, count)[groups]
    return -max_by(-torch.where(is_largest, rows, len(values) - 1), groups, count)


def is_largest_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Marks the rows that `argmax_by` gives."""
    rows = torch.arange(len(values), device=values.device)[:, None]
    return argmax_by(values, groups, count)[groups] == rows


def contributions(scores: Scores, layout: Layout, pooling: Pooling) -> Tensor:
    """By clause and label, the shares that add up, with the bias, to the document's logit."""
    owner, count = layout.document_of_clause, layout.document_count
    if pooling == "mean":
        return (scores.clauses - scores.bias) / layout.clauses_in_document[owner, None]
    if pooling == "max":
        share = is_largest_by(scores.clauses, owner, count).float()
    else:
        probabilities = scores.clauses.sigmoid().clamp(min=torch.finfo(torch.float32).tiny)
        share = probabilities / sum_by(probabilities, owner, count)[owner]
    return share * (scores.documents - scores.bias)[owner]


def centred(logits: Tensor, exclusive: bool) -> Tensor:
    """A softmax ignores what all labels share. Without it, a positive share speaks for a label."""
    return logits - logits.mean(-1, keepdim=True) if exclusive else logits
