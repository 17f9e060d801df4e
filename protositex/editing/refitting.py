"""Refits, on labelled documents, the little that an edit has put out of date."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from scipy import optimize, special

from protositex.classifier import Classifier
from protositex.data.batches import label_matrix
from protositex.data.documents import Document
from protositex.data.seen import text_keys
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.thresholds import fit_thresholds
from protositex.model.nearest_head import NearestHead
from protositex.training.finishing import measure_logits

logger = logging.getLogger(__name__)

FEWEST_TO_REFIT = 10


def refit(
    source: Classifier, edited: Classifier, changed: Collection[str], documents: Sequence[Document]
) -> dict[str, Any]:
    """Refits the threshold of each changed label or, where labels compete, its bias.

    Returns the labels that were refitted, and both models' measures on the documents.
    """
    gold_labels = [document.labels for document in documents]
    # The two models share an encoder, so one reading serves both.
    pairs = [
        (one.encoded.logits(source.head), one.encoded.logits(edited.head))
        for one in source.passes(documents, source.cutoffs())
    ]
    before, after = (np.concatenate(logits) for logits in zip(*pairs, strict=True))
    gold = label_matrix(gold_labels, edited.labels)
    columns = _refittable(edited, changed, gold)
    if edited.spec.multi_label:
        for column in columns:
            (threshold,) = fit_thresholds(after[:, [column]], gold[:, [column]])
            edited.thresholds[edited.labels[column]] = float(threshold)
    elif columns:
        assert isinstance(edited.head, NearestHead)
        shifts = _fit_shifts(after, gold, columns)
        edited.head.shift_biases(torch.from_numpy(shifts))
        after = after + shifts
    if columns:
        keys = text_keys(document.text for document in documents)
        edited.seen["validation"] = np.union1d(edited.seen.get("validation", keys), keys)
    return {
        "refitted": [edited.labels[column] for column in columns],
        "scores": {
            name: _measure(model, logits, gold_labels)
            for name, model, logits in (("before", source, before), ("after", edited, after))
        },
    }


def _measure(model: Classifier, logits: np.ndarray, gold: Sequence[Sequence[str]]) -> Measures:
    unjudged = model.edits.unjudged(gold) if model.spec.multi_label else ()
    logits = np.where([label in unjudged for label in model.labels], -np.inf, logits)
    measures = measure_logits(model.head, model.spec, model.cutoffs(), logits, gold)
    for label in unjudged:
        del measures["per_label"][label]
    return measures


def _refittable(edited: Classifier, changed: Collection[str], gold: np.ndarray) -> list[int]:
    if not (edited.spec.multi_label or isinstance(edited.head, NearestHead)):
        return []
    enough = np.minimum(gold.sum(0), (~gold).sum(0)) >= FEWEST_TO_REFIT
    columns = [column for column, label in enumerate(edited.labels) if label in changed]
    if scarce := [edited.labels[column] for column in columns if not enough[column]]:
        logger.warning(
            "Not refitted, for want of %d documents with the label and as many without: %s",
            FEWEST_TO_REFIT,
            ", ".join(scarce),
        )
    return [column for column in columns if enough[column]]


def _fit_shifts(logits: np.ndarray, gold: np.ndarray, columns: list[int]) -> np.ndarray:
    """By label, what to add to its logits for the least cross-entropy."""
    usable = np.isfinite(logits).all(-1) & (gold.sum(-1) == 1)
    logits, gold = logits[usable], gold[usable]
    spread = np.eye(logits.shape[1])[columns]

    def loss_and_gradient(own: np.ndarray) -> tuple[float, np.ndarray]:
        logs = special.log_softmax(logits + own @ spread, axis=-1)
        # The pull towards no shift keeps separable data from running away with it.
        loss = -logs[gold].sum() + 0.05 * own @ own
        return loss, (np.exp(logs) - gold).sum(0)[columns] + 0.1 * own

    fitted = optimize.minimize(loss_and_gradient, np.zeros(len(columns)), jac=True)
    return np.asarray(fitted.x @ spread)
