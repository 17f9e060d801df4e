"""Measures a finished model on labelled documents."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from protositex.data.documents import Document
from protositex.evaluation.accuracy import Measures, measure

if TYPE_CHECKING:
    from protositex.classifier import Classifier


def evaluate(
    classifier: "Classifier", gold: Sequence[Document], cutoffs: np.ndarray | None, evidence: bool
) -> Measures:
    decisions = np.concatenate([one.decisions for one in classifier.passes(gold, cutoffs)])
    gold_labels = [document.labels for document in gold]
    return measure(decisions, gold_labels, classifier.labels, classifier.spec.multi_label)
