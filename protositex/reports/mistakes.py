"""Where the model and the gold labels disagree: confusions, and rows that may be mislabelled."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from protositex.explain.privacy import shareable_id
from protositex.reports.quoting import Quote
from protositex.reports.survey import Survey

SURE = 0.9
# A score says nothing of a row if the model is wrong about most rows with, or without, the label.
USUALLY_RIGHT = 0.5
LABELS_NAMED = 5

# A gold label and a predicted one. None stands for no label.
Pair = tuple[str | None, str | None]


@dataclass(frozen=True)
class Suspect:
    id: str
    given: tuple[str, ...]
    lacks: dict[str, float]
    """Labels of which the model is sure and which the row does not have, with their scores."""
    doubted: dict[str, float]
    """Labels of the row that the model all but rules out."""
    quote: str | None

    @property
    def certainty(self) -> float:
        return max([*self.lacks.values(), *(1 - score for score in self.doubted.values())])


def confusions(validation: Survey) -> Counter[Pair]:
    """Pairs each missed label with each one wrongly given, and a right label with itself."""
    pairs: Counter[Pair] = Counter()
    for document, decisions in zip(validation.documents, validation.decisions, strict=True):
        predicted = [decision.label for decision in decisions]
        pairs.update((label, label) for label in predicted if label in document.labels)
        missed: list[str | None] = [label for label in document.labels if label not in predicted]
        wrong: list[str | None] = [label for label in predicted if label not in document.labels]
        if missed or wrong:
            pairs.update((gold, given) for gold in missed or [None] for given in wrong or [None])
    return pairs


def suspects(train: Survey, labels: Sequence[str], quote: Quote) -> list[Suspect]:
    """Rows that the model contradicts with confidence although it was trained on them."""

    def exceptions(rows: np.ndarray) -> np.ndarray:
        wrong = rows & (train.predicted != train.gold)
        return np.asarray(wrong & (wrong.sum(0) <= (1 - USUALLY_RIGHT) * rows.sum(0)))

    lacks = exceptions(~train.gold) & (train.scores >= SURE)
    doubted = exceptions(train.gold) & (train.scores <= 1 - SURE)

    def scored(row: int, marked: np.ndarray) -> dict[str, float]:
        columns = np.flatnonzero(marked[row])
        surest = columns[np.argsort(-np.abs(train.scores[row, columns] - 0.5))[:LABELS_NAMED]]
        return {labels[at]: float(train.scores[row, at]) for at in surest}

    found = []
    for row in np.flatnonzero((lacks | doubted).any(1)).tolist():
        document, lacking = train.documents[row], scored(row, lacks)
        behind = [(one.start, one.end) for one in train.decisions[row] if one.label in lacking]
        passage = quote(document, *(behind[0] if behind else (0, len(document.text))))
        name = shareable_id(str(document.id), document.text)
        found.append(Suspect(name, document.labels, lacking, scored(row, doubted), passage))
    return sorted(found, key=lambda suspect: -suspect.certainty)
