"""A finished model. One forward pass serves its predictions, explanations and measures."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from protositex.data.documents import Columns, Document, checked_unicode
from protositex.data.reading import Source, read_documents
from protositex.data.tokenise import Tokeniser
from protositex.editing.record import EditRecord
from protositex.errors import UserError, suggest_nearest
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.evaluate import evaluate
from protositex.evaluation.thresholds import decide, probabilities
from protositex.explain.evidence import Explanation, Prediction, explanations, predictions_of
from protositex.explain.prototypes import Prototype
from protositex.model.encoded import Encoded, Pass, document_logits
from protositex.model.encoder import ClauseEncoder, Precision, encode
from protositex.model.scores import Head
from protositex.model.spec import ModelSpec

Texts = str | Iterable[str | Document]
Thresholds = float | Mapping[str, float] | None

DOCUMENTS_AT_ONCE = 512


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
    seen: dict[str, np.ndarray] = field(default_factory=dict)
    """The sorted `text_keys` of its `train` and `validation` documents."""
    edits: EditRecord = field(default_factory=EditRecord)

    @property
    def labels(self) -> list[str]:
        return self.spec.labels

    def predict(self, texts: Texts, thresholds: Thresholds = None) -> list[Prediction]:
        """One record per text, in order. `thresholds` overrides those fitted in training."""
        return list(self.stream_predictions(texts, thresholds))

    def explain(
        self, texts: Texts, thresholds: Thresholds = None, versus: str | None = None
    ) -> list[Explanation]:
        """`predict`'s records, with the clauses and the exemplars behind each label."""
        return list(self.stream_explanations(texts, thresholds, versus))

    def evaluate(
        self,
        documents: Source,
        thresholds: Thresholds = None,
        columns: Columns | None = None,
        evidence: bool = True,
        training: Source | None = None,
    ) -> Measures:
        """Measures the model on a labelled file, or on documents in memory.

        Exemplar agreement needs the documents that the model was trained on, as `training`.
        """
        gold = read_documents(documents, columns)
        sources = read_documents(training, columns) if training else []
        return evaluate(self, gold, self.cutoffs(thresholds), evidence, sources)

    def stream_predictions(
        self, texts: Texts, thresholds: Thresholds = None
    ) -> Iterator[Prediction]:
        for one in self.passes(_as_documents(texts), self.cutoffs(thresholds)):
            yield from predictions_of(one, self.labels)

    def stream_explanations(
        self, texts: Texts, thresholds: Thresholds = None, versus: str | None = None
    ) -> Iterator[Explanation]:
        return explanations(self, _as_documents(texts), self.cutoffs(thresholds), versus)

    def passes(self, documents: Iterable[Document], cutoffs: np.ndarray | None) -> Iterator[Pass]:
        """The forward pass, over a bounded run of documents at a time."""
        remaining = iter(documents)
        while chunk := list(islice(remaining, DOCUMENTS_AT_ONCE)):
            examples = self.tokeniser(chunk)
            encoded = Encoded(examples, encode(self.encoder, examples, self.precision))
            start = 0
            for part, scores in encoded.scored(self.head):
                chances = probabilities(document_logits(part, scores), self.head.exclusive)
                own = chunk[start : start + len(part.examples)]
                yield Pass(own, part, scores, chances, decide(chances, cutoffs))
                start += len(own)

    def judging(self, gold: Iterable[Document], cutoffs: np.ndarray | None) -> np.ndarray | None:
        """`cutoffs`, out of reach for an added label that these documents cannot judge."""
        unjudged = self.edits.unjudged(document.labels for document in gold)
        muted = [label in unjudged for label in self.labels]
        return None if cutoffs is None else np.where(muted, np.inf, cutoffs)

    def cutoffs(self, override: Thresholds = None) -> np.ndarray | None:
        """The thresholds in the order of the labels. None for a single-label model."""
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
