"""Examples with their clause vectors, and the one way in which a head scores them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from protositex.data.batches import Layout, lay_out, within_budget
from protositex.data.documents import Document
from protositex.data.tokenise import Example
from protositex.model.attention_head import AttentionHead
from protositex.model.prototype_head import PrototypeHead
from protositex.model.scores import Head, Scores

CLAUSES_AT_ONCE = 2048
# Bounds the tensors of a head with thousands of labels.
NUMBERS_ON_CPU, NUMBERS_ON_GPU = 2**22, 2**26


@dataclass(frozen=True)
class Encoded:
    examples: list[Example]
    vectors: Tensor
    """A row per clause, in the order of the examples."""

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.examples, self.vectors.device)

    @cached_property
    def places(self) -> list[tuple[Example, int]]:
        """For each row of `vectors`: its example, and the clause's number within that."""
        return [(example, own) for example in self.examples for own in range(len(example.starts))]

    def clauses_at_once(self, head: Head) -> int:
        numbers = NUMBERS_ON_GPU if self.vectors.is_cuda else NUMBERS_ON_CPU
        return min(CLAUSES_AT_ONCE, numbers // _width(head))

    def scored(self, head: Head) -> Iterator[tuple[Encoded, Scores]]:
        """Scores a bounded number of clauses at a time, never dividing a document."""
        head.eval()
        sizes = [len(example.starts) for example in self.examples]
        start = 0
        for run in within_budget(sizes, self.clauses_at_once(head)):
            end = start + sum(sizes[run])
            part = Encoded(self.examples[run], self.vectors[start:end])
            with torch.no_grad():
                scores = head(part.vectors, part.layout)
            # Only the loss reads each prototype's logits, and they are by far the largest part.
            yield part, replace(scores, prototypes=None)
            start = end

    def logits(self, head: Head) -> np.ndarray:
        return np.concatenate([document_logits(*pair) for pair in self.scored(head)])


@dataclass(frozen=True)
class Pass:
    """What a finished model made of a run of documents."""

    documents: list[Document]
    encoded: Encoded
    scores: Scores
    probabilities: np.ndarray
    decisions: np.ndarray


def _width(head: Head) -> int:
    """The most numbers that a clause adds to one of the head's tensors, if that can be many."""
    if isinstance(head, AttentionHead):
        return head.label_bias.numel()
    return head.active.numel() if isinstance(head, PrototypeHead) else 1


def document_logits(encoded: Encoded, scores: Scores) -> np.ndarray:
    """By document and label. A blank document has no clause to speak for any label."""
    blank = encoded.layout.clauses_in_document[:, None] == 0
    return scores.documents.masked_fill(blank, -torch.inf).double().cpu().numpy()
