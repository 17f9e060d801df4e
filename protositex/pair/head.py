"""The head of a pair model. It has no weight of any one label, so labels can be added."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from protositex.data.batches import Layout
from protositex.model.scores import Head, Scores

# A cosine becomes a logit by these.
SIMILARITY_GAIN = 20.0
NEUTRAL_COSINE = 0.5


@dataclass(frozen=True)
class PairOptions:
    wordings: list[str]
    """By label: its description, or its name made readable."""
    shortlist: int
    """The labels with which a text is paired. 0 for all."""
    similarity_share: float


class PairHead(Head):
    def __init__(self, size: int, multi_label: bool, dropout: float) -> None:
        super().__init__("max" if multi_label else "mean", exclusive=not multi_label)
        self.matcher = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(2 * size, size), nn.Tanh(), nn.Linear(size, 1)
        )

    def match(self, first: Tensor, text: Tensor, label: Tensor) -> Tensor:
        """A logit for each pair, from its first token and the means of its two sides."""
        text, label = (functional.layer_norm(side, side.shape[1:]) for side in (text, label))
        logits: Tensor = self.matcher(torch.cat([first, text * label], 1))
        return logits[:, 0]

    def forward(self, vectors: Tensor, layout: Layout) -> Scores:
        """Labels are scored as a text is read, so what reaches here is a logit for each."""
        return Scores(vectors, *self.pool(vectors, layout), vectors.new_zeros(vectors.shape[1]))


def similarities(texts: Tensor, labels: Tensor) -> Tensor:
    """Logits by text and label, from the vectors of each when it is read alone."""
    cosines = functional.normalize(texts, dim=1) @ functional.normalize(labels, dim=1).T
    return SIMILARITY_GAIN * (cosines - NEUTRAL_COSINE)
