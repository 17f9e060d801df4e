"""The account of one forward pass: what each clause gave each label, and by which prototype."""

from itertools import islice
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

    def __init__(self, classifier: Classifier, one: Pass, thresholds: np.ndarray | None) -> None:
        encoded, scores = one.encoded, one.scores
        self.starts = np.array([at for example in encoded.examples for at in example.starts], int)
        self.ends = np.array([at for example in encoded.examples for at in example.ends], int)
        self.labels = classifier.labels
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
        return np.asarray(rows[np.argsort(-self.logits[rows, column], kind="stable")])

    def offsets(self, row: int) -> tuple[int, int]:
        return int(self.starts[row]), int(self.ends[row])

    def strongest(self, document: int, column: int) -> tuple[int, ClauseEvidence]:
        """The row of the document's best clause for a label, and its evidence."""
        rows = self.strongest_first(document, column)[:1]
        return int(rows[0]), self.clause_evidence(rows, np.array([column]))[0]

    def clause_evidence(self, rows: np.ndarray, columns: np.ndarray) -> list[ClauseEvidence]:
        """An entry for each pair of a row and a column."""
        similarity: list[float | None] = [None] * len(rows)
        ids: list[str | None] = [None] * len(rows)
        if self.similarity is not None and self.cited is not None:
            similarity = self.similarity[rows, columns].tolist()
            ids = [self.prototypes[row].id for row in self.cited[rows, columns].tolist()]
        # Adding zero turns -0.0 into 0.0.
        numbers = self.starts[rows], self.ends[rows], self.shares[rows, columns] + 0.0
        entries: list[ClauseEvidence] = [
            {"start": s, "end": e, "contribution": share, "similarity": cosine, "prototype": name}
            for s, e, share, cosine, name in zip(
                *(own.tolist() for own in numbers), similarity, ids, strict=True
            )
        ]
        if self.silencers and self.cited is not None:
            for entry, row, column in zip(entries, rows.tolist(), columns.tolist(), strict=True):
                silencer = self.silencers.get((row, column))
                # An added prototype can speak for a clause that a disabled one has claimed.
                if silencer and not self.prototypes[self.cited[row, column]].added:
                    entry.update({"similarity": None, "prototype": None, "silenced_by": silencer})
        return entries

    def label_evidence(self, documents: np.ndarray, columns: np.ndarray) -> list[LabelEvidence]:
        """An entry for each pair of a document and a column, with its clauses strongest first."""
        sizes = np.diff(self.first_rows)[documents]
        entry = np.repeat(np.arange(len(documents)), sizes)
        rank = np.arange(len(entry)) - (np.cumsum(sizes) - sizes)[entry]
        rows, column = self.first_rows[documents][entry] + rank, columns[entry]
        rows = rows[np.lexsort((-self.logits[rows, column], entry))]
        if self.pooling == "max" and self.thresholds is not None:
            # One clause decides. The others are listed if they alone would have sufficed.
            sufficient = special.expit(self.logits[rows, column]) >= self.thresholds[column]
            entry, rows, column = (own[sufficient | (rank == 0)] for own in (entry, rows, column))
        clauses = iter(self.clause_evidence(rows, column))
        counts = np.bincount(entry, minlength=len(documents))
        numbers = columns, self.totals[documents, columns], self.bias[columns], counts
        return [
            {
                "label": self.labels[own],
                "logit": logit,
                "bias": bias,
                "clauses": list(islice(clauses, count)),
            }
            for own, logit, bias, count in zip(*(own.tolist() for own in numbers), strict=True)
        ]


@torch.no_grad()
def _silencers(classifier: Classifier, one: Pass) -> dict[tuple[int, int], str]:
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
