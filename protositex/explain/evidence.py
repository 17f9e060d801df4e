"""Builds the records of `predict` and `explain` from the scores of one forward pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from scipy import special

from protositex.data.documents import Document
from protositex.explain.prototypes import Prototype
from protositex.model.encoded import Encoded, Pass
from protositex.model.scores import Pooling, Scores, contributions

if TYPE_CHECKING:
    from protositex.classifier import Classifier


class Prediction(TypedDict):
    id: str | int
    labels: list[str]
    scores: dict[str, float]


class ClauseEvidence(TypedDict):
    start: int
    end: int
    contribution: float
    similarity: float | None
    prototype: str | None


class LabelEvidence(TypedDict):
    label: str
    logit: float
    bias: float
    clauses: list[ClauseEvidence]


class Explanation(Prediction):
    text: str
    evidence: list[LabelEvidence]
    prototypes: dict[str, dict[str, Any]]


def predictions_of(one: Pass, labels: Sequence[str]) -> list[Prediction]:
    predictions = []
    for document, row, chosen in zip(one.documents, one.probabilities, one.decisions, strict=True):
        scores = dict(zip(labels, row.tolist(), strict=True))
        predicted = [labels[column] for column in np.flatnonzero(chosen)]
        predicted.sort(key=scores.__getitem__, reverse=True)
        predictions.append(Prediction(id=document.id, labels=predicted, scores=scores))
    return predictions


def explanations(
    classifier: "Classifier",
    documents: Iterable[Document],
    cutoffs: np.ndarray | None,
    versus: str | None,
) -> Iterator[Explanation]:
    labels, pooling = classifier.labels, classifier.head.pooling
    by_row = {prototype.row: prototype for prototype in classifier.prototypes}
    by_id = {prototype.id: prototype for prototype in classifier.prototypes}
    for one in classifier.passes(documents, cutoffs):
        predictions = predictions_of(one, labels)
        found = gather_evidence(
            one.encoded, one.scores, pooling, predictions, labels, cutoffs, by_row
        )
        for document, prediction, evidence in zip(one.documents, predictions, found, strict=True):
            cited = [clause["prototype"] for entry in evidence for clause in entry["clauses"]]
            yield {
                **prediction,
                "text": document.text,
                "evidence": evidence,
                "prototypes": {name: _as_cited(by_id[name]) for name in cited if name},
            }


def _as_cited(prototype: Prototype) -> dict[str, Any]:
    return {"name": prototype.name, "exemplars": [dict(vars(one)) for one in prototype.exemplars]}


def gather_evidence(
    encoded: Encoded,
    scores: Scores,
    pooling: Pooling,
    predictions: Sequence[Prediction],
    labels: Sequence[str],
    thresholds: np.ndarray | None,
    prototypes: Mapping[int, Prototype],
) -> Iterator[list[LabelEvidence]]:
    """For each document, an entry per predicted label with its clauses strongest first."""
    shares = contributions(scores, encoded.layout, pooling).cpu().numpy()
    logits, totals, bias = (
        tensor.cpu().numpy() for tensor in (scores.clauses, scores.documents, scores.bias)
    )
    cited = None if scores.cited is None else scores.cited.cpu().numpy()
    similarity = None if scores.similarity is None else scores.similarity.cpu().numpy()
    column_of = {label: column for column, label in enumerate(labels)}

    def clause_evidence(row: int, column: int) -> ClauseEvidence:
        example, own = encoded.places[row]
        return ClauseEvidence(
            start=example.starts[own],
            end=example.ends[own],
            contribution=float(shares[row, column]) or 0.0,
            similarity=None if similarity is None else float(similarity[row, column]),
            prototype=None if cited is None else prototypes[cited[row, column]].id,
        )

    def label_evidence(document: int, rows: slice, label: str) -> LabelEvidence:
        column = column_of[label]
        order = rows.start + np.argsort(-logits[rows, column], kind="stable")
        if pooling == "max" and thresholds is not None:
            # One clause decides. The others are listed if they alone would have sufficed.
            sufficient = special.expit(logits[order, column]) >= thresholds[column]
            order = order[: max(sufficient.sum(), 1)]
        clauses = [clause_evidence(row, column) for row in order]
        return LabelEvidence(
            label=label,
            logit=float(totals[document, column]),
            bias=float(bias[column]),
            clauses=clauses,
        )

    start = 0
    for document, prediction in enumerate(predictions):
        rows = slice(start, start + len(encoded.examples[document].starts))
        yield [label_evidence(document, rows, label) for label in prediction["labels"]]
        start = rows.stop
