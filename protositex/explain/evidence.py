"""Builds the records of `predict` and `explain` from the scores of one forward pass."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from protositex.data.documents import Document
from protositex.errors import UserError, suggest_nearest
from protositex.explain.ledger import Ledger
from protositex.explain.prototypes import Prototype
from protositex.explain.records import Explanation, Prediction, ShownInNotebooks
from protositex.explain.versus import compare
from protositex.model.encoded import Pass

if TYPE_CHECKING:
    from protositex.classifier import Classifier

__all__ = ["Explanation", "Prediction", "explanations", "predictions_of"]


def predictions_of(one: Pass, labels: Sequence[str]) -> list[Prediction]:
    predictions = []
    for document, row, chosen in zip(one.documents, one.probabilities, one.decisions, strict=True):
        scores = dict(zip(labels, row.tolist(), strict=True))
        predicted = [labels[column] for column in np.flatnonzero(chosen).tolist()]
        predicted.sort(key=scores.__getitem__, reverse=True)
        predictions.append(Prediction(id=document.id, labels=predicted, scores=scores))
    return predictions


def explanations(
    classifier: "Classifier",
    documents: Iterable[Document],
    cutoffs: np.ndarray | None,
    versus: str | None,
) -> Iterator[Explanation]:
    """Checks `versus` at once, and reads the documents only as the records are asked for."""
    if versus is not None and versus not in classifier.labels:
        raise UserError(
            f"no label {versus!r} to compare with. {suggest_nearest(versus, classifier.labels)}"
        )
    return _explanations(classifier, documents, cutoffs, versus)


def _explanations(
    classifier: "Classifier",
    documents: Iterable[Document],
    cutoffs: np.ndarray | None,
    versus: str | None,
) -> Iterator[Explanation]:
    by_id = {prototype.id: prototype for prototype in classifier.prototypes}
    for one in classifier.passes(documents, cutoffs):
        ledger = Ledger(classifier, one, cutoffs)
        for number, prediction in enumerate(predictions_of(one, classifier.labels)):
            evidence = [ledger.label_evidence(number, label) for label in prediction["labels"]]
            record = ShownInNotebooks(
                prediction, text=one.documents[number].text, evidence=evidence
            )
            cited = [clause["prototype"] for entry in evidence for clause in entry["clauses"]]
            if versus is not None:
                record["versus"] = comparison = compare(ledger, number, prediction, versus)
                if comparison["closest"]:
                    cited.append(comparison["closest"]["prototype"])
            record["prototypes"] = {name: _as_cited(by_id[name]) for name in cited if name}
            yield cast(Explanation, record)


def _as_cited(prototype: Prototype) -> dict[str, Any]:
    summary = {"summary": prototype.summary} if prototype.summary else {}
    exemplars = [dict(vars(one)) for one in prototype.exemplars]
    return {"name": prototype.name, **summary, "exemplars": exemplars}
