"""How well decisions match gold labels. Every measure is a fraction, from 0 to 1."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy import sparse

from protositex.data.batches import label_matrix

CALIBRATION_BINS = 10


class LabelMeasures(TypedDict):
    precision: float
    recall: float
    f1: float
    support: int


class Measures(TypedDict):
    documents: int
    overall: dict[str, float]
    per_label: dict[str, LabelMeasures]
    unseen_labels: list[str]
    """Gold labels that the model does not have. Each of their documents counts as a miss."""
    evidence: NotRequired[dict[str, float]]
    prototypes: NotRequired[dict[str, float]]
    """In these two, a measure that the model or the documents leave undefined is absent."""
    links: NotRequired[list[dict[str, Any]]]
    """A pair model's: how often its links reproduce its choices."""


def measure(
    decisions: np.ndarray,
    gold_labels: Sequence[Sequence[str]],
    labels: Sequence[str],
    multi_label: bool,
    scores: np.ndarray | None = None,
) -> Measures:
    """`scores`, the probabilities behind the decisions, add the calibration error."""
    # Imported on use: it takes a second, which a prediction need not wait for.
    from sklearn import metrics

    unseen = sorted({label for row in gold_labels for label in row} - set(labels))
    names = [*labels, *unseen]
    gold = label_matrix(gold_labels, names)
    predicted = np.pad(decisions, [(0, 0), (0, len(unseen))])

    # scikit-learn takes a single column for two classes, so it is given a spare one. It would
    # sort every cell of a dense matrix, at each call, to see that they are all 0 or 1.
    pair = [
        sparse.csr_matrix(np.pad(matrix, [(0, 0), (0, 1)]), dtype=int)
        for matrix in (gold, predicted)
    ]
    columns = np.arange(len(names))
    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        *pair, labels=columns, average=None, zero_division=0
    )
    # A label that is neither present nor predicted has no F1 to average.
    occurs = (gold | predicted).any(0)
    overall = {
        "macro_f1": _mean(f1[occurs]),
        "micro_f1": metrics.f1_score(*pair, average="micro", zero_division=0),
        "weighted_f1": f1 @ support / max(support.sum(), 1),
        "accuracy": metrics.accuracy_score(*pair),
        "balanced_accuracy": _balanced_accuracy(gold, predicted, recall, multi_label),
        "one_minus_hamming_loss": (gold == predicted).mean(),
    }
    if scores is not None:
        overall["calibration_error"] = _calibration_error(
            scores, gold[:, : len(labels)], multi_label
        )
    per_label = {
        name: LabelMeasures(precision=float(p), recall=float(r), f1=float(f), support=int(n))
        for name, p, r, f, n in zip(names, precision, recall, f1, support, strict=True)
    }
    return Measures(
        documents=len(gold),
        overall={name: float(value) for name, value in overall.items()},
        per_label=per_label,
        unseen_labels=unseen,
    )


def _balanced_accuracy(
    gold: np.ndarray, predicted: np.ndarray, recall: np.ndarray, multi_label: bool
) -> float:
    """The mean recall; with several labels to a document, averaged with the mean specificity."""
    sensitivity = _mean(recall[gold.any(0)])
    negatives = (~gold).sum(0)
    if not multi_label or not negatives.any():
        return sensitivity
    rejected = (~gold & ~predicted).sum(0)
    return (sensitivity + _mean(rejected[negatives > 0] / negatives[negatives > 0])) / 2


def _calibration_error(scores: np.ndarray, gold: np.ndarray, multi_label: bool) -> float:
    """The gap between score and frequency in bins of equal width, weighted by their sizes."""
    if not multi_label:
        best = np.arange(len(scores)), scores.argmax(-1)
        scores, gold = scores[best], gold[best]
    bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins.ravel(), weights=(scores - gold).ravel())
    return float(np.abs(gaps).sum() / scores.size)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else 0.0
