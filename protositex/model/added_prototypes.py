"""The space in which clauses meet the prototypes that were added after training.

Training squeezes all that no label needs into one corner, where any two clauses look alike.
Whitening the encoder's vectors spreads that corner out again.
"""

import torch
from torch import Tensor
from torch.nn import functional

from protositex.model.encoded import Encoded
from protositex.model.scores import Head

MOST_CLAUSES = 20_000
# Added to each variance, in units of their mean, so that noise is not blown up.
SHRINKAGE = 1.0
# Even clauses with no label count a little, or all that they share would pass for a topic.
LEAST_WEIGHT = 0.1


def fit_whitening(head: Head, sample: Encoded) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, the whitening matrix, and the mean square of a unit vector along each axis.

    A clause weighs more the surer the head is of a label for it. So what the known labels vary
    in is damped, and a topic that is common but has no label yet still stands out.
    """
    sureness = [
        (scores.clauses.softmax(-1) if head.exclusive else scores.clauses.sigmoid()).amax(-1)
        for _, scores in sample.scored(head)
    ]
    stride = -(-len(sample.vectors) // MOST_CLAUSES)
    vectors, weights = sample.vectors[::stride], torch.cat(sureness)[::stride] + LEAST_WEIGHT
    weights = weights / weights.sum()
    centre = weights @ vectors
    covariance = ((vectors - centre).T * weights) @ (vectors - centre)
    variances, axes = torch.linalg.eigh(covariance.double())
    spreads = (variances.clamp(min=0) + SHRINKAGE * variances.mean() + 1e-12).sqrt()
    whitening = (axes / spreads).float().contiguous()
    return centre, whitening, weights @ whitened_units(vectors, centre, whitening).square()


def whitened_units(vectors: Tensor, centre: Tensor, whitening: Tensor) -> Tensor:
    return functional.normalize((vectors - centre) @ whitening, dim=-1)
