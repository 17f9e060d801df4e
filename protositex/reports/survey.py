"""What a model makes of a bounded sample of labelled documents."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from protositex.classifier import Classifier
from protositex.data.batches import label_matrix
from protositex.data.documents import Document
from protositex.explain.ledger import Ledger
from protositex.model.prototype_head import PrototypeHead

# A short trial run should not wait longer for its report than it trained.
DOCUMENTS_PER_STEP = 8
FEWEST_DOCUMENTS, MOST_DOCUMENTS = 200, 2000
MOST_CHARACTERS = 1_000_000
# A model that has learned nothing may give a document thousands of wrong labels.
MOST_WRONG_LABELS = 20


@dataclass(frozen=True)
class Decision:
    """A predicted label, with its strongest clause."""

    document: Document
    label: str
    start: int
    end: int
    prototype: str | None
    vector: np.ndarray | None
    """The clause, in the space of the prototypes."""

    @property
    def is_right(self) -> bool:
        return self.label in self.document.labels

    @property
    def clause(self) -> str:
        return self.document.text[self.start : self.end]


@dataclass(frozen=True)
class Survey:
    """The matrices have a row per document and a column per label."""

    size: int
    """Of the split from which the documents were drawn."""
    documents: list[Document]
    scores: np.ndarray
    predicted: np.ndarray
    gold: np.ndarray
    decisions: list[list[Decision]]
    """By document."""

    def all_decisions(self) -> list[Decision]:
        return [decision for own in self.decisions for decision in own]


def survey_size(documents: int, steps: int) -> int:
    """The most that are read of a split of so many documents, after so many training steps."""
    return min(max(DOCUMENTS_PER_STEP * steps, FEWEST_DOCUMENTS), MOST_DOCUMENTS, documents)


def survey(classifier: Classifier, split: Sequence[Document]) -> Survey:
    documents = _sample(split, survey_size(len(split), classifier.training.get("step", 0)))
    labels, head, cutoffs = (
        classifier.labels,
        classifier.head,
        classifier.judging(documents, classifier.cutoffs()),
    )
    gold = label_matrix([document.labels for document in documents], labels)
    scores, predicted = np.zeros(gold.shape, np.float32), np.zeros_like(gold)
    decisions: list[list[Decision]] = []
    for one in classifier.passes(documents, cutoffs):
        own = slice(len(decisions), len(decisions) + len(one.documents))
        scores[own], predicted[own] = one.probabilities, one.decisions
        ledger = Ledger(classifier, one, cutoffs)
        units = None
        if isinstance(head, PrototypeHead):
            with torch.no_grad():
                units = head.unit_vectors(one.encoded.vectors).cpu().numpy()
        for number, document in enumerate(one.documents):
            decisions.append([])
            for column in _followed(scores[own][number], one.decisions[number], gold[own][number]):
                row, evidence = ledger.strongest(number, column)
                cited = evidence["prototype"]
                vector = None if units is None else units[row]
                decisions[-1].append(
                    Decision(document, labels[column], *ledger.offsets(row), cited, vector)
                )
    return Survey(len(split), documents, scores, predicted, gold, decisions)


def _followed(scores: np.ndarray, predicted: np.ndarray, gold: np.ndarray) -> list[int]:
    """The columns of a document's right labels, and of its best-scoring wrong ones."""
    wrong = np.flatnonzero(predicted & ~gold)
    surest = wrong[np.argsort(-scores[wrong], kind="stable")[:MOST_WRONG_LABELS]]
    return [*np.flatnonzero(predicted & gold).tolist(), *surest.tolist()]


def _sample(split: Sequence[Document], count: int) -> list[Document]:
    """The same documents every time, in the order of the split."""
    chosen: dict[int, Document] = {}
    characters = 0
    for index in random.Random(0).sample(range(len(split)), count):
        if characters >= MOST_CHARACTERS:
            break
        chosen[index] = split[index]
        characters += len(chosen[index].text)
    return [chosen[index] for index in sorted(chosen)]
