"""The clustering loss: the paper's equations 6 and 7, taken within each group of prototypes."""

import torch
from torch import Tensor

from protositex.data.batches import Layout, Targets
from protositex.model.attention_head import RADIUS
from protositex.model.losses import TEMPERATURE
from protositex.model.nearest_head import NearestHead, evidence_clauses
from protositex.model.prototype_head import PrototypeHead
from protositex.model.scores import Scores, max_by, sum_by

EPSILON = 1e-8


def clustering_terms(
    head: PrototypeHead, vectors: Tensor, scores: Scores, targets: Targets, layout: Layout
) -> Tensor:
    """Proximity, load balance and diversity, each averaged over the groups that have clauses.

    The attention head has one group, with every clause in it. The nearest-prototype head has a
    group per label, with that label's evidence clauses.
    """
    units = head.unit_vectors(vectors)
    if isinstance(head, NearestHead):
        clauses, groups = evidence_clauses(scores, targets, layout)
        cosines = head.own_cosines(units[clauses], groups)
        affinity = cosines / TEMPERATURE
    else:
        groups = torch.zeros_like(layout.document_of_clause)
        cosines = head.cosines(units)[:, 0]
        affinity = -RADIUS * (2 - 2 * cosines).clamp(min=EPSILON).sqrt()

    count = len(head.active)
    sizes = sum_by(torch.ones_like(groups), groups, count)

    def over_prototypes(values: Tensor) -> Tensor:
        return values.masked_fill(~head.active, 0).sum(-1) / head.active.sum(-1)

    matching = -sum_by(cosines.amax(-1), groups, count) / sizes.clamp(min=1)
    coverage = over_prototypes(1 - max_by(cosines, groups, count))
    load = over_prototypes(-(sum_by(affinity.softmax(-1), groups, count) + EPSILON).log())
    by_group = torch.stack([matching + coverage, load, _diversity(head)])
    present = sizes > 0
    return (by_group * present).sum(-1) / present.sum().clamp(min=1)


def _diversity(head: PrototypeHead) -> Tensor:
    """By group, the mean squared cosine between two different prototypes."""
    units = head.unit_prototypes()
    different = ~torch.eye(units.shape[1], dtype=torch.bool, device=units.device)
    pairs = head.active[:, :, None] & head.active[:, None, :] & different
    squares = (units @ units.transpose(1, 2)).square()
    return (squares * pairs).sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)
