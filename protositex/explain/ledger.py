"""The account of one forward pass: what each clause gave each label, and by which prototype."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from protositex.explain.records import ClauseEvidence, LabelEvidence
from protositex.model.encoded import Pass
from protositex.model.scores import contributions

if TYPE_CHECKING:
    from protositex.classifier import Classifier


class Ledger:
    """Documents are numbered within the pass, clauses are its rows, and labels its columns."""

    def __init__(self, classifier: "Classifier", one: Pass, thresholds: np.ndarray | None) -> None:
        encoded, scores = one.encoded, one.scores
        self.places = encoded.places
        self.pooling = classifier.head.pooling
        self.thresholds = thresholds
        self.prototypes = {prototype.row: prototype for prototype in classifier.prototypes}
        self.column_of = {label: column for column, label in enumerate(classifier.labels)}
        self.first_rows = np.cumsum([0, *(len(example.starts) for example in encoded.examples)])
        self.shares = contributions(scores, encoded.layout, self.pooling).cpu().numpy()
        self.logits, self.totals, self.bias = (
            tensor.cpu().numpy() for tensor in (scores.clauses, scores.documents, scores.bias)
        )
        self.cited = None if scores.cited is None else scores.cited.cpu().numpy()
        self.similarity = None if scores.similarity is None else scores.similarity.cpu().numpy()

    def rows(self, document: int) -> np.ndarray:
        return np.arange(self.first_rows[document], self.first_rows[document + 1])

    def strongest_first(self, document: int, column: int) -> np.ndarray:
        rows = self.rows(document)
        return rows[np.argsort(-self.logits[rows, column], kind="stable")]

    def offsets(self, row: int) -> tuple[int, int]:
        example, own = self.places[row]
        return example.starts[own], example.ends[own]

    def clause_evidence(self, row: int, column: int) -> ClauseEvidence:
        start, end = self.offsets(row)
        return ClauseEvidence(
            start=start,
            end=end,
            contribution=float(self.shares[row, column]) or 0.0,
            similarity=None if self.similarity is None else float(self.similarity[row, column]),
            prototype=None if self.cited is None else self.prototypes[self.cited[row, column]].id,
        )

    def label_evidence(self, document: int, label: str) -> LabelEvidence:
        column = self.column_of[label]
        order = self.strongest_first(document, column)
        if self.pooling == "max" and self.thresholds is not None:
            # One clause decides. The others are listed if they alone would have sufficed.
            sufficient = special.expit(self.logits[order, column]) >= self.thresholds[column]
            order = order[: max(sufficient.sum(), 1)]
        return LabelEvidence(
            label=label,
            logit=float(self.totals[document, column]),
            bias=float(self.bias[column]),
            clauses=[self.clause_evidence(row, column) for row in order],
        )
