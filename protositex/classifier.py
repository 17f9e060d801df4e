"""A finished model. One forward pass serves its predictions, explanations and measures."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from protositex.data.documents import Columns, Document, checked_unicode
from protositex.data.reading import Source, read_documents
from protositex.data.tokenise import Tokeniser
from protositex.errors import UserError, suggest_nearest
from protositex.evaluation.accuracy import Measures, measure
from protositex.evaluation.thresholds import decide, probabilities
from protositex.explain.evidence import Explanation, Prediction, gather_evidence
from protositex.explain.prototypes import Prototype
from protositex.model.encoded import Encoded, document_logits
from protositex.model.encoder import ClauseEncoder, Precision, encode
from protositex.model.scores import Head, Scores
from protositex.model.spec import ModelSpec

Texts = str | Iterable[str | Document]
Thresholds = float | Mapping[str, float] | None

DOCUMENTS_AT_ONCE = 512


@dataclass(frozen=True)
class _Pass:
    """What the model made of a run of documents."""

    documents: list[Document]
    encoded: Encoded
    scores: Scores
    probabilities: np.ndarray
    decisions: np.ndarray


@dataclass(eq=False, repr=False)
class Classifier:
    spec: ModelSpec
    tokeniser: Tokeniser
    encoder: ClauseEncoder
    head: Head
    precision: Precision
    thresholds: dict[str, float]
    """The score at which each label is predicted. Empty for a single-label model."""
    prototypes: list[Prototype]
    training: dict[str, Any] = field(default_factory=dict)
    """The settings, the data's fingerprint and the scores of the run that made the model."""

    @property
    def labels(self) -> list[str]:
        return self.spec.labels

    def predict(self, texts: Texts, thresholds: Thresholds = None) -> list[Prediction]:
        """One record per text, in order. `thresholds` overrides those fitted in training."""
        return list(self.stream_predictions(texts, thresholds))

    def explain(self, texts: Texts, thresholds: Thresholds = None) -> list[Explanation]:
        """`predict`'s records, with the clauses and the exemplars behind each label."""
        return list(self.stream_explanations(texts, thresholds))

    def evaluate(
        self, documents: Source, thresholds: Thresholds = None, columns: Columns | None = None
    ) -> Measures:
        """Measures the model on a labelled file, or on documents in memory."""
        gold = read_documents(documents, columns)
        passes = self._passes(gold, self._threshold_array(thresholds))
        decisions = np.concatenate([one.decisions for one in passes])
        gold_labels = [document.labels for document in gold]
        return measure(decisions, gold_labels, self.labels, self.spec.multi_label)

    def stream_predictions(
        self, texts: Texts, thresholds: Thresholds = None
    ) -> Iterator[Prediction]:
        for one in self._passes(_as_documents(texts), self._threshold_array(thresholds)):
            yield from self._predictions(one)

    def stream_explanations(
        self, texts: Texts, thresholds: Thresholds = None
    ) -> Iterator[Explanation]:
        cutoffs = self._threshold_array(thresholds)
        by_row = {prototype.row: prototype for prototype in self.prototypes}
        for one in self._passes(_as_documents(texts), cutoffs):
            predictions = self._predictions(one)
            found = gather_evidence(
                one.encoded,
                one.scores,
                self.head.pooling,
                predictions,
                self.labels,
                cutoffs,
                by_row,
            )
            for document, prediction, evidence in zip(
                one.documents, predictions, found, strict=True
            ):
                cited = [clause["prototype"] for entry in evidence for clause in entry["clauses"]]
                yield {
                    **prediction,
                    "text": document.text,
                    "evidence": evidence,
                    "prototypes": {name: self._summary(name) for name in cited if name},
                }

    def _passes(self, documents: Iterable[Document], cutoffs: np.ndarray | None) -> Iterator[_Pass]:
        remaining = iter(documents)
        while chunk := list(islice(remaining, DOCUMENTS_AT_ONCE)):
            examples = self.tokeniser(chunk)
            encoded = Encoded(examples, encode(self.encoder, examples, self.precision))
            start = 0
            for part, scores in encoded.scored(self.head):
                chances = probabilities(document_logits(part, scores), self.head.exclusive)
                own = chunk[start : start + len(part.examples)]
                yield _Pass(own, part, scores, chances, decide(chances, cutoffs))
                start += len(own)

    def _predictions(self, one: _Pass) -> list[Prediction]:
        predictions = []
        for document, row, chosen in zip(
            one.documents, one.probabilities, one.decisions, strict=True
        ):
            scores = dict(zip(self.labels, row.tolist(), strict=True))
            labels = [self.labels[column] for column in np.flatnonzero(chosen)]
            labels.sort(key=scores.__getitem__, reverse=True)
            predictions.append(Prediction(id=document.id, labels=labels, scores=scores))
        return predictions

    @cached_property
    def _prototypes_by_id(self) -> dict[str, Prototype]:
        return {prototype.id: prototype for prototype in self.prototypes}

    def _summary(self, prototype_id: str) -> dict[str, Any]:
        prototype = self._prototypes_by_id[prototype_id]
        exemplars = [dict(vars(exemplar)) for exemplar in prototype.exemplars]
        return {"name": prototype.name, "exemplars": exemplars}

    def _threshold_array(self, override: Thresholds) -> np.ndarray | None:
        if not self.spec.multi_label:
            if override is not None:
                raise UserError("a single-label model takes no threshold: its best label wins.")
            return None
        if isinstance(override, int | float):
            override = dict.fromkeys(self.labels, override)
        merged = {**self.thresholds, **(override or {})}
        for label, value in merged.items():
            if label not in self.thresholds:
                raise UserError(f"no label {label!r}. {suggest_nearest(label, self.labels)}")
            if not 0 <= value <= 1:
                raise UserError(f"the threshold of {label!r} is {value}. Give one from 0 to 1.")
        return np.array([merged[label] for label in self.labels])


def _as_documents(texts: Texts) -> Iterator[Document]:
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise UserError(
            "pass the texts themselves, such as frame['text'], and not the whole table."
        )
    for number, item in enumerate([texts] if isinstance(texts, str) else texts, 1):
        if isinstance(item, str):
            yield Document(number, checked_unicode(item))
        elif isinstance(item, Document):
            yield item
        else:
            raise UserError(f"text {number} is a {type(item).__name__}. Pass strings or Documents.")
