"""Whether a model's reasons are its real ones: it reads the texts again, cut down."""

import random
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from protositex.data.documents import Document
from protositex.evaluation.claims import Claim, mean_of

if TYPE_CHECKING:
    from protositex.classifier import Classifier

SEED = 0


class Reader:
    """Says which labels a model gives to texts, reading each text once."""

    def __init__(self, classifier: Classifier, cutoffs: np.ndarray | None) -> None:
        self.classifier, self.cutoffs = classifier, cutoffs
        self.column_of = {label: column for column, label in enumerate(classifier.labels)}
        self.decisions: dict[str, np.ndarray] = {}

    def gives(self, texts_and_labels: Iterable[tuple[str, str]]) -> list[bool]:
        pairs = list(texts_and_labels)
        unread = dict.fromkeys(text for text, _ in pairs if text not in self.decisions)
        for one in self.classifier.passes((Document(0, text) for text in unread), self.cutoffs):
            texts = (document.text for document in one.documents)
            self.decisions.update(zip(texts, one.decisions, strict=True))
        return [bool(self.decisions[text][self.column_of[label]]) for text, label in pairs]


def by_rereading(reader: Reader, claims: Sequence[Claim], most: int) -> dict[str, float | None]:
    """Sufficiency and comprehensiveness, each beside as many clauses drawn at random."""
    generator = random.Random(SEED)
    sample = generator.sample(claims, min(most, len(claims)))

    def drawn(claim: Claim, count: int) -> list[int]:
        return generator.sample(range(len(claim.bounds)), count)

    def kept(texts: Iterable[str]) -> list[bool]:
        return reader.gives(zip(texts, (claim.label for claim in sample), strict=True))

    def lost(texts: Iterable[str]) -> list[bool]:
        return [not still for still in kept(texts)]

    verdicts = {
        "sufficiency": kept(_alone(one, one.strongest) for one in sample),
        "sufficiency_random": kept(_alone(one, drawn(one, 1)[0]) for one in sample),
        "comprehensiveness": lost(_without(one, one.listed) for one in sample),
        "comprehensiveness_random": lost(
            _without(one, drawn(one, len(one.listed))) for one in sample
        ),
    }
    return {name: mean_of(own) for name, own in verdicts.items()}


def _alone(claim: Claim, clause: int) -> str:
    return claim.text[slice(*claim.bounds[clause])]


def _without(claim: Claim, clauses: Iterable[int]) -> str:
    text = claim.text
    for start, end in sorted((claim.bounds[clause] for clause in clauses), reverse=True):
        text = text[:start] + text[end:]
    return text
