"""The account of one forward pass: what each clause gave each label, and by which prototype."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy import special

from protositex.explain.records import ClauseEvidence, LabelEvidence
from protositex.model.encoded import Pass
from protositex.model.prototype_head import PrototypeHead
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
        self.silencers = _silencers(classifier, one)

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
        evidence = ClauseEvidence(
            start=start,
            end=end,
            contribution=float(self.shares[row, column]) or 0.0,
            similarity=None if self.similarity is None else float(self.similarity[row, column]),
            prototype=None if self.cited is None else self.prototypes[self.cited[row, column]].id,
        )
        silencer = self.silencers.get((row, column))
        # An added prototype can speak for a clause that a disabled one has claimed.
        if (
            silencer
            and self.cited is not None
            and not self.prototypes[self.cited[row, column]].added
        ):
            evidence.update({"similarity": None, "prototype": None, "silenced_by": silencer})
        return evidence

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


@torch.no_grad()
def _silencers(classifier: "Classifier", one: Pass) -> dict[tuple[int, int], str]:
    """By row and column, the id of the disabled prototype that has claimed the clause."""
    head = classifier.head
    if not (classifier.edits.disabled and isinstance(head, PrototypeHead)):
        return {}
    slots, claimed = head.claims(head.unit_vectors(one.encoded.vectors))
    groups, width = head.active.shape
    # The attention head has one group of prototypes for all labels.
    rows = (slots + width * torch.arange(groups, device=slots.device)).expand_as(one.scores.clauses)
    ids = {prototype.row: prototype.id for prototype in classifier.edits.disabled}
    places = claimed.expand_as(rows).nonzero().tolist()
    return {(row, column): ids[int(rows[row, column])] for row, column in places}
