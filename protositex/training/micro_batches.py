"""A worker's share of a step, in parts that each fit its memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from protositex.data.batches import (
    Layout,
    PackedTokens,
    Targets,
    build_targets,
    lay_out,
    pack_tokens,
)
from protositex.data.corpus import Corpus
from protositex.devices import to_device
from protositex.model.losses import term_counts, term_sums
from protositex.model.scores import Head
from protositex.training.seeding import Themes


@dataclass(frozen=True)
class MicroBatch:
    tokens: PackedTokens
    layout: Layout
    targets: Targets
    themes: Tensor

    def counts(self, head: Head) -> Tensor:
        return term_counts(head, self.targets, self.layout, self.themes)

    def shares(self, head: Head, counts: Tensor, vectors: Tensor) -> Tensor:
        """Of each loss term, given the `counts` of the whole step."""
        scores = head(vectors, self.layout)
        return term_sums(head, scores, self.targets, self.layout, self.themes) / counts.clamp(min=1)


def micro_batch(
    corpus: Corpus, indices: list[int], labels: Sequence[str], themes: Themes, device: torch.device
) -> MicroBatch:
    examples = corpus.take(indices)
    return MicroBatch(
        pack_tokens(examples, device),
        lay_out(examples, device),
        build_targets(examples, labels, device),
        to_device(themes.of_batch(indices, examples, len(labels)), device),
    )
