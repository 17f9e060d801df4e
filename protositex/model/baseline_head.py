"""The black box's head: a small classifier on the first token of each window."""

from torch import Tensor, nn

from protositex.data.batches import Layout
from protositex.model.scores import Head, Scores, centred


class BaselineHead(Head):
    def __init__(self, size: int, label_count: int, multi_label: bool, dropout: float) -> None:
        super().__init__("mean", exclusive=not multi_label)
        self.hidden = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(size, size), nn.Tanh(), nn.Dropout(dropout)
        )
        self.output = nn.Linear(size, label_count)

    def forward(self, vectors: Tensor, layout: Layout) -> Scores:
        windows = centred(self.output(self.hidden(vectors)), self.exclusive)
        bias = centred(self.output.bias.detach(), self.exclusive)
        return Scores(windows, *self.pool(windows, layout), bias)
