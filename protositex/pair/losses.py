"""The three losses of a pair model, as a micro-batch's shares of a step's means."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from protositex.model.losses import MARGIN, row_losses
from protositex.model.scores import pool, sum_by
from protositex.pair.head import SIMILARITY_GAIN, PairHead, similarities
from protositex.training.config import Config

TERMS = ("pair", "similarity", "link")
# In the link loss, half as much again in links is about four in logits.
LINK_GAIN = 10.0
# Softened, the scores also say how the wrong labels rank among themselves.
TEMPERATURE = 2.0
UNPAIRED = -1e4


@dataclass(frozen=True)
class PairBatch:
    """The encoder's rows are each piece of the texts, then each label, then the pairs."""

    gold: Tensor
    counts: Tensor
    """By text and label: how often the two are paired."""
    owners: Tensor
    """By piece: its text."""
    text_at: Tensor
    label_at: Tensor
    """By pair: its piece and its label."""


def loss_shares(
    head: PairHead, config: Config, batch: PairBatch, texts_in_step: int, vectors: Tensor
) -> Tensor:
    (texts, labels), gold, paired = batch.gold.shape, batch.gold, batch.counts > 0
    sides = vectors[:, :-1].unflatten(1, (3, -1))
    pieces, names, pairs = sides.split([len(batch.owners), labels, len(batch.text_at)])

    def by_piece(values: Tensor) -> Tensor:
        empty = values.new_zeros(len(pieces), labels)
        return empty.index_put((batch.text_at, batch.label_at), values)

    similar = pool(similarities(pieces[:, 1], names[:, 1]), batch.owners, texts, head.pooling)
    matches = pool(by_piece(head.match(*pairs.unbind(1))), batch.owners, texts, head.pooling)
    magnitudes = sum_by(by_piece(vectors[len(pieces) + labels :, -1]), batch.owners, texts)

    everywhere = torch.ones_like(gold)
    if head.exclusive and config.sampling == "hard":
        pair = row_losses(matches.where(paired, UNPAIRED), gold, everywhere, exclusive=True)
    else:
        # Each pair is a yes or a no of its own.
        pair = row_losses(matches, gold, batch.counts, exclusive=False)
        pair = pair * labels / (config.negatives + 1)
    similarity = row_losses(
        similar - MARGIN * SIMILARITY_GAIN * gold, gold, everywhere, head.exclusive
    )
    if not head.exclusive:
        # A mean over hundreds of labels would drown the few that a text has.
        similarity = similarity * labels**0.5

    # The links learn from the model's own scores, since it is those that they should explain.
    scores = matches.lerp(similar, config.similarity_share).detach() / TEMPERATURE
    by_links = LINK_GAIN * (magnitudes + 1e-3).log()
    wanted, found = (own.where(paired, UNPAIRED).log_softmax(1) for own in (scores, by_links))
    link = functional.kl_div(found, wanted, reduction="none", log_target=True).sum(1)

    is_read = sum_by(torch.ones_like(batch.owners), batch.owners, texts) > 0
    return (torch.stack([pair, similarity, link]) * is_read).sum(1) / texts_in_step
