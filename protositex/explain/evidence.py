"""Builds the records of `predict` and `explain` from the scores of one forward pass."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from protositex.data.chunks import flattened
from protositex.data.documents import Document
from protositex.errors import UserError, suggest_nearest
from protositex.explain.ledger import Ledger
from protositex.explain.prototypes import Prototype
from protositex.explain.records import Explanation, Prediction, ShownInNotebooks
from protositex.explain.versus import compare
from protositex.model.encoded import Pass

if TYPE_CHECKING:
    from protositex.classifier import Classifier

__all__ = [
    "Explanation",
    "Prediction",
    "check_top_k",
    "check_versus",
    "explanations",
    "predictions_of",
]


def check_top_k(top_k: int | None) -> None:
    if top_k is not None and top_k < 1:
        raise UserError(f"--top-k is {top_k}. Give the number of scores to keep, 1 or more.")


def check_versus(versus: str | None, labels: Sequence[str]) -> None:
    if versus is not None and versus not in labels:
        raise UserError(f"no label {versus!r} to compare with. {suggest_nearest(versus, labels)}")


def predictions_of(one: Pass, labels: Sequence[str], top_k: int | None = None) -> list[Prediction]:
    predicted: list[list[str]] = [[] for _ in one.documents]
    rows, columns = _best_first(one.probabilities, one.decisions)
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        predicted[row].append(labels[column])
    if top_k is None:
        scores = [dict(zip(labels, row, strict=True)) for row in one.probabilities.tolist()]
    else:
        scores = _top_scores(one, labels, top_k)
    return [
        {"id": document.id, "labels": own, "scores": own_scores}
        for document, own, own_scores in zip(one.documents, predicted, scores, strict=True)
    ]


def _best_first(scores: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of the wanted scores: by row, and within it from the highest."""
    rows, columns = np.divmod(np.flatnonzero(wanted), wanted.shape[1])
    return rows, columns[np.lexsort((-scores[rows, columns], rows))]


def _top_scores(one: Pass, labels: Sequence[str], top_k: int) -> list[dict[str, float]]:
    """A predicted label keeps its score even if, with a low threshold, it is not among the best."""
    count = min(top_k, len(labels))
    best = np.argpartition(-one.probabilities, count - 1)[:, :count]
    wanted = one.decisions.copy()
    np.put_along_axis(wanted, best, True, axis=1)
    rows, columns = _best_first(one.probabilities, wanted)
    values = one.probabilities[rows, columns].tolist()
    scores: list[dict[str, float]] = [{} for _ in one.documents]
    for row, column, value in zip(rows.tolist(), columns.tolist(), values, strict=True):
        scores[row][labels[column]] = value
    return scores


def explanations(
    classifier: Classifier,
    documents: Iterable[Document],
    cutoffs: np.ndarray | None,
    versus: str | None,
    top_k: int | None,
) -> Iterator[Explanation]:
    """Checks `versus` at once, and reads the documents only as the records are asked for."""
    check_versus(versus, classifier.labels)
    by_id = {prototype.id: prototype for prototype in classifier.prototypes}
    ledgers = classifier.fetched_passes(
        documents, cutoffs, lambda one: (one, Ledger(classifier, one, cutoffs))
    )
    return flattened(_explained(one, ledger, by_id, versus, top_k) for one, ledger in ledgers)


def _explained(
    one: Pass, ledger: Ledger, by_id: dict[str, Prototype], versus: str | None, top_k: int | None
) -> list[Explanation]:
    records = []
    entries = iter(ledger.label_evidence(*_best_first(one.probabilities, one.decisions)))
    for number, prediction in enumerate(predictions_of(one, ledger.labels, top_k)):
        evidence = list(islice(entries, len(prediction["labels"])))
        record = ShownInNotebooks(prediction, text=one.documents[number].text, evidence=evidence)
        cited = {clause["prototype"]: True for entry in evidence for clause in entry["clauses"]}
        if versus is not None:
            record["versus"] = comparison = compare(ledger, number, prediction, versus)
            if comparison["closest"]:
                cited[comparison["closest"]["prototype"]] = True
        record["prototypes"] = {name: _as_cited(by_id[name]) for name in cited if name}
        records.append(record)
    return cast(list[Explanation], records)


def _as_cited(prototype: Prototype) -> dict[str, Any]:
    exemplars = [vars(one).copy() for one in prototype.exemplars]
    if prototype.summary:
        return {"name": prototype.name, "summary": prototype.summary, "exemplars": exemplars}
    return {"name": prototype.name, "exemplars": exemplars}
