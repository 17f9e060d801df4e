"""Refits the projection of a grounded head, with each prototype tied to its exemplars.

A learned prototype points away from rival labels, and a mean of exemplars does not. That costs
accuracy, which a projection that is fitted to those means wins back.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from protositex.data.batches import label_matrix, lay_out, within_budget
from protositex.devices import to_device
from protositex.model.encoded import Encoded
from protositex.model.losses import row_losses
from protositex.model.nearest_head import NearestHead
from protositex.model.scores import sum_by
from protositex.training.grounding import Members
from protositex.training.optimizers import HEAD_EPSILON
from protositex.training.rescaling import refit_targets
from protositex.training.scarce_labels import weigh_by_rarity

STEPS = 50
# Adam moves each weight about as far, so a step's effect grows with the encoder's width.
RATE_TIMES_WIDTH = 0.3
GAIN_RATE = 0.01


@torch.enable_grad()
def refit_projection(
    head: NearestHead,
    sample: Encoded,
    earlier_logits: np.ndarray,
    labels: Sequence[str],
    exemplars: Members,
    balance: float,
) -> None:
    """Gains and biases move too. Afterwards each prototype is again the mean of its exemplars."""
    device = sample.vectors.device
    gold = label_matrix([example.labels for example in sample.examples], labels)
    counts = gold.sum(0)
    # By the sample's own shares, as its quotas already favour the rare. Where labels do not
    # compete, their thresholds do this job.
    shares = counts.clip(1) / len(gold)
    label_weights = weigh_by_rarity(shares, False, balance) if head.exclusive else 1
    vectors = sample.vectors[[row for rows in exemplars.values() for row in rows]]
    places = [place for place, rows in exemplars.items() for _ in rows]
    owners = torch.tensor(places, dtype=torch.long, device=device)
    # A prototype none of whose clauses may be shown stays where it is.
    untied = head.prototypes.detach().flatten(0, 1).index_fill(0, owners, 0)

    def tied_prototypes() -> Tensor:
        sums = untied + sum_by(head.unit_vectors(vectors), owners, len(untied))
        return sums.view_as(head.prototypes)

    projection, scales = list(head.projection.parameters()), [head.log_gain, head.offset]
    rates = RATE_TIMES_WIDTH / head.projection.in_features, GAIN_RATE
    optimizer = torch.optim.Adam(
        [
            {"params": own, "lr": rate}
            for own, rate in zip((projection, scales), rates, strict=True)
        ],
        eps=HEAD_EPSILON,
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    sizes = np.array([len(example.starts) for example in sample.examples])
    rows = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])

    def summed_loss(documents: np.ndarray) -> Tensor:
        own_rows = to_device(np.concatenate([rows[at] for at in documents]), device)
        batch = sample.vectors[own_rows], lay_out([sample.examples[at] for at in documents], device)
        scores = functional_call(head, {"prototypes": tied_prototypes()}, batch)
        wanted, counted = refit_targets(
            gold[documents], earlier_logits[documents], counts, head.exclusive
        )
        targets, weights = (
            to_device(own.astype(np.float32), device) for own in (wanted, counted * label_weights)
        )
        return row_losses(scores.documents, targets, weights, head.exclusive).sum()

    clauses = sample.clauses_at_once(head)
    for documents in islice(_batches(sizes, clauses), STEPS):
        # Only a batch that drew very long documents is divided.
        for part in within_budget(sizes[documents].tolist(), 2 * clauses):
            (summed_loss(documents[part]) / len(documents)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    with torch.no_grad():
        head.prototypes.copy_(functional.normalize(tied_prototypes(), dim=-1))


def _batches(sizes: np.ndarray, clauses: int) -> Iterator[np.ndarray]:
    """Documents in shuffled epochs, without end, with up to `clauses` a batch on average."""
    generator = np.random.default_rng(0)
    # Equal parts, so that no epoch ends with a full step on a few documents.
    parts = min(-(-sizes.sum() // clauses), len(sizes))
    while True:
        yield from np.array_split(generator.permutation(len(sizes)), parts)
