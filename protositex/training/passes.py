"""Encodes a set of documents with all workers, each document once."""

from collections.abc import Sequence

import torch

from protositex.data.batches import deal
from protositex.data.corpus import Corpus
from protositex.data.tokenise import Example
from protositex.model.encoded import Encoded
from protositex.model.encoder import ClauseEncoder, Precision, encode
from protositex.training.faults import check_finite
from protositex.training.team import Team


def encode_together(
    team: Team, encoder: ClauseEncoder, precision: Precision, corpus: Corpus, indices: Sequence[int]
) -> Encoded:
    """Every worker gets every vector, in the order of `indices`, however they were dealt."""
    examples = corpus.take(indices)
    if team.size == 1:
        vectors = encode(encoder, examples, precision)
    else:
        vectors = _shared_out(team, encoder, precision, examples)
    check_finite(vectors)
    return Encoded(examples, vectors)


def _shared_out(
    team: Team, encoder: ClauseEncoder, precision: Precision, examples: list[Example]
) -> torch.Tensor:
    hands = deal([len(example.token_ids) for example in examples], team.size)
    own = encode(encoder, [examples[at] for at in hands[team.rank]], precision, team.largest)
    by_position: dict[int, torch.Tensor] = {}
    for hand, vectors in zip(hands, team.gather(own.cpu()), strict=True):
        sizes = [len(examples[at].starts) for at in hand]
        by_position.update(zip(hand, vectors.split(sizes) if hand else [], strict=True))
    return torch.cat([by_position[at] for at in range(len(examples))]).to(encoder.device)
