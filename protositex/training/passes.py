"""Encodes a set of documents with all workers, each document once."""

from collections.abc import Sequence

import torch

from protositex.data.batches import deal
from protositex.data.corpus import Corpus
from protositex.model.encoded import Encoded
from protositex.model.encoder import ClauseEncoder, Precision, encode
from protositex.training.team import Team


def encode_together(
    team: Team, encoder: ClauseEncoder, precision: Precision, corpus: Corpus, indices: Sequence[int]
) -> Encoded:
    """Every worker gets every vector, in the order of `indices`, however they were dealt."""
    examples = corpus.take(indices)
    hands = deal([len(example.token_ids) for example in examples], team.size)
    own = encode(encoder, [examples[at] for at in hands[team.rank]], precision, team.largest)
    by_position: dict[int, torch.Tensor] = {}
    for hand, vectors in zip(hands, team.gather(own.cpu()), strict=True):
        sizes = [len(examples[at].starts) for at in hand]
        by_position.update(zip(hand, vectors.split(sizes) if hand else [], strict=True))
    ordered = torch.cat([by_position[at] for at in range(len(examples))])
    return Encoded(examples, ordered.to(encoder.device))
