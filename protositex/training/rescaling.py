"""Refits the gains and biases of a nearest-prototype head whose prototypes have moved."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from protositex.data.batches import label_matrix
from protositex.evaluation.thresholds import probabilities
from protositex.model.encoded import Encoded, document_logits
from protositex.model.losses import row_losses
from protositex.model.nearest_head import NEUTRAL_COSINE, NearestHead
from protositex.model.scores import pool
from protositex.training.scarce_labels import boost_scarce

# With more labels than this, a refit reads a weighted sample of each document's.
LABELS_REFITTED_PER_DOCUMENT = 160


def refit_gain_and_offset(
    head: NearestHead, sample: Encoded, earlier_logits: np.ndarray, labels: Sequence[str]
) -> None:
    """`earlier_logits` are those of the sample's documents before the move."""
    gold = label_matrix([example.labels for example in sample.examples], labels)
    counts, parts, first = gold.sum(0), [], 0
    generator = np.random.default_rng(0)
    for part, scores in sample.scored(head):
        assert scores.similarity is not None
        owner, count = part.layout.document_of_clause, part.layout.document_count
        rows, first = slice(first, first + count), first + count
        wanted, counted = refit_targets(gold[rows], earlier_logits[rows], counts, head.exclusive)
        now = probabilities(document_logits(part, scores), head.exclusive)
        kept, multiples = _sampled(wanted + now, gold[rows], generator)
        pooled = pool(scores.similarity, owner, count, head.pooling).double().cpu().numpy()
        matrices = pooled, multiples, wanted, counted
        parts.append([kept, *(np.take_along_axis(matrix, kept, 1) for matrix in matrices)])
    columns, similarity, stands_for, targets, weights = (
        torch.from_numpy(np.concatenate(own)) for own in zip(*parts, strict=True)
    )

    # On a GPU, each of the search's many small steps would wait for the device.
    fitted = copy.deepcopy(head).cpu().double()
    if fitted.label_weights is not None:
        targets, weights = _weighted_up(
            targets, weights, fitted.label_weights[columns], head.exclusive
        )
    # A label that was drawn also counts for those that were not.
    if head.exclusive:
        targets, shifts = targets * stands_for, stands_for.log()
    else:
        weights, shifts = weights * stands_for, torch.zeros(())
    start = fitted.log_gain.detach().clone(), fitted.offset.detach().clone()
    optimizer = torch.optim.LBFGS(
        [fitted.log_gain, fitted.offset], max_iter=100, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        gains, offsets = (
            own.index_select(0, columns.flatten()).view_as(columns)
            for own in (fitted.log_gain.exp(), fitted.offset)
        )
        logits = gains * (similarity - NEUTRAL_COSINE) + offsets + shifts
        fit = row_losses(logits, targets, weights, head.exclusive).sum()
        drift = (fitted.log_gain - start[0]).square().sum()
        drift = drift + 0.01 * (fitted.offset - start[1]).square().sum()
        total = (fit if head.exclusive else fit * columns.shape[1]) + drift
        total.backward()
        return total

    optimizer.step(loss)
    with torch.no_grad():
        head.log_gain.copy_(fitted.log_gain)
        head.offset.copy_(fitted.offset)


def refit_targets(
    gold: np.ndarray, earlier_logits: np.ndarray, counts: np.ndarray, exclusive: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Targets and weights, by document and label. `counts` are each label's sampled documents.

    Training data is often separable, and gold labels alone would drive the gain to infinity.
    So each target lies halfway between the gold label and the score before the move.
    """
    halfway = (gold + probabilities(earlier_logits, exclusive)) / 2
    return boost_scarce(gold, halfway, counts, exclusive)


def _weighted_up(
    targets: Tensor, weights: Tensor, factors: Tensor, exclusive: bool
) -> tuple[Tensor, Tensor]:
    """As in training: the positive share of each target counts `factors` times."""
    if exclusive:
        return targets, weights * factors
    totals = targets * factors + 1 - targets
    return targets * factors / totals, weights * totals


def _sampled(
    chances: np.ndarray, gold: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling: each row's drawn columns, and for how many labels each cell would stand.

    The likeliest labels alone would not do. One that is never a near miss would be fitted on its
    own documents only, and then outscore all others.
    """
    count = LABELS_REFITTED_PER_DOCUMENT
    if chances.shape[1] <= count:
        return np.asarray(np.indices(chances.shape)[1]), np.ones(chances.shape)
    sizes = np.where(gold, 1e9, chances + chances.mean(1, keepdims=True) + 1e-12)
    priorities = sizes / (1 - generator.random(chances.shape))
    order = np.argpartition(-priorities, count)
    bar = np.take_along_axis(priorities, order[:, count, None], 1)
    return order[:, :count], np.maximum(bar / sizes, 1)
