"""Scores texts: shortlists labels by similarity, then reads the text beside each of those."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from protositex.data.tokenise import Example, Tokeniser
from protositex.devices import to_device
from protositex.model.encoded import Encoded
from protositex.model.encoder import Precision, autocast, inference_tokens
from protositex.model.scores import pool
from protositex.model.spec import ModelSpec
from protositex.pair.encoder import PairEncoder, Reading
from protositex.pair.head import PairHead, similarities
from protositex.pair.pieces import ALONE, Pieces, Rows, cut_labels, join, pair_up, pieces_of

# Added to the logit of a label that is not shortlisted. Its score is then 0, and it keeps its rank.
LEFT_OUT = -1000.0
# A text may have any number of labels, so all that are this similar join its shortlist.
PLAUSIBLE_LOGIT = -3.0


@dataclass(frozen=True, eq=False)
class Scorer:
    spec: ModelSpec
    tokeniser: Tokeniser
    encoder: PairEncoder
    head: PairHead
    precision: Precision

    @cached_property
    def labels(self) -> Pieces:
        return cut_labels(self.tokeniser, self.spec)

    @cached_property
    def label_vectors(self) -> Tensor:
        return self._vectors(self.labels)

    def encode(self, examples: list[Example]) -> Encoded:
        """Each window counts as a clause, and its vector is its logit for each label."""
        return Encoded(examples, self._logits(pieces_of(self.tokeniser, examples), len(examples)))

    @torch.no_grad()
    def _logits(self, texts: Pieces, count: int) -> Tensor:
        assert self.spec.pair
        similar = similarities(self._vectors(texts), self.label_vectors)
        text_at, label_at = pair_up(texts, self._shortlists(similar, texts, count))
        logits, share = similar + LEFT_OUT, self.spec.pair.similarity_share
        self.head.eval()
        for chosen, _, reading in self.readings(texts, text_at, label_at):
            at = tuple(to_device(own[chosen], similar.device) for own in (text_at, label_at))
            logits[at] = self.head.match(*reading.sides.unbind(1)).lerp(similar[at], share)
        return logits

    def readings(
        self, texts: Pieces, text_at: np.ndarray, label_at: np.ndarray, with_attention: bool = False
    ) -> Iterator[tuple[np.ndarray, Rows, Reading]]:
        """Reads rows of like length together, and says which of those asked for they are."""
        self.encoder.eval()
        device = self.encoder.device
        sizes = texts.lengths[text_at] + self.labels.lengths[label_at] * (label_at != ALONE)
        order = np.argsort(sizes, kind="stable")
        passes = sizes[order].cumsum() // inference_tokens(device)
        for chosen in np.split(order, np.flatnonzero(np.diff(passes)) + 1) if len(order) else ():
            rows = join(texts, self.labels, text_at[chosen], label_at[chosen])
            with torch.no_grad(), autocast(device, self.precision):
                reading = self.encoder.read(rows, with_attention)
            yield chosen, rows, reading

    def _vectors(self, pieces: Pieces) -> Tensor:
        vectors = torch.zeros(len(pieces), self.encoder.size, device=self.encoder.device)
        alone = np.arange(len(pieces)), np.full(len(pieces), ALONE)
        for chosen, _, reading in self.readings(pieces, *alone):
            vectors[to_device(chosen, vectors.device)] = reading.sides[:, 1]
        return vectors

    def _shortlists(self, similar: Tensor, texts: Pieces, count: int) -> np.ndarray:
        """By text and label."""
        assert self.spec.pair
        owners = to_device(texts.owners, similar.device)
        pooled = pool(similar, owners, count, self.head.pooling)
        most = min(self.spec.pair.shortlist or len(self.labels), len(self.labels))
        chosen = (pooled >= PLAUSIBLE_LOGIT) & self.spec.multi_label
        return chosen.scatter(1, pooled.topk(most).indices, True).cpu().numpy()
