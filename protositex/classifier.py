"""A finished model. One forward pass serves its predictions, explanations and measures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from protositex.data.chunks import flattened, tokenised_chunks
from protositex.data.documents import Columns, Document, checked_unicode
from protositex.data.limits import check_length
from protositex.data.reading import Source, read_documents
from protositex.data.tokenise import Example, Tokeniser
from protositex.data.tokenizer_fit import judge_fit
from protositex.editing.record import EditRecord
from protositex.errors import UserError, suggest_nearest
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.evaluate import evaluate
from protositex.evaluation.thresholds import decide, probabilities
from protositex.explain.evidence import (
    Explanation,
    Prediction,
    check_top_k,
    explanations,
    predictions_of,
)
from protositex.explain.prototypes import Prototype
from protositex.model.encoded import Encoded, Pass, document_logits
from protositex.model.encoder import ClauseEncoder, Precision, encode, inference_tokens
from protositex.model.scores import Head
from protositex.model.spec import ModelSpec

Texts = str | Iterable[str | Document]
Thresholds = float | Mapping[str, float] | None

# Where a pass is small, a chunk holds several, so that contexts of like length share one.
FEWEST_TOKENS_IN_CHUNK = 16_384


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
    _fit_judged: bool = field(default=False, init=False)

    @property
    def labels(self) -> list[str]:
        return self.spec.labels

    def predict(
        self, texts: Texts, thresholds: Thresholds = None, top_k: int | None = None
    ) -> list[Prediction]:
        """One record per text, in order. `thresholds` overrides those fitted in training.

        With `top_k`, a record has the scores of its best `top_k` labels and its predicted ones.
        """
        return list(self.stream_predictions(texts, thresholds, top_k))

    def explain(
        self,
        texts: Texts,
        thresholds: Thresholds = None,
        versus: str | None = None,
        top_k: int | None = None,
    ) -> list[Explanation]:
        """`predict`'s records, with the clauses and the exemplars behind each label."""
        return list(self.stream_explanations(texts, thresholds, versus, top_k))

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
        gold = read_documents(documents, columns, self.labels)
        sources = read_documents(training, columns, self.labels) if training else []
        return evaluate(self, gold, self.cutoffs(thresholds), evidence, sources)

    def stream_predictions(
        self, texts: Texts, thresholds: Thresholds = None, top_k: int | None = None
    ) -> Iterator[Prediction]:
        check_top_k(top_k)
        passes = self.passes(as_documents(texts), self.cutoffs(thresholds))
        return flattened(predictions_of(one, self.labels, top_k) for one in passes)

    def stream_explanations(
        self,
        texts: Texts,
        thresholds: Thresholds = None,
        versus: str | None = None,
        top_k: int | None = None,
    ) -> Iterator[Explanation]:
        check_top_k(top_k)
        return explanations(self, as_documents(texts), self.cutoffs(thresholds), versus, top_k)

    def passes(self, documents: Iterable[Document], cutoffs: np.ndarray | None) -> Iterator[Pass]:
        """The forward pass, over a bounded run of documents at a time."""
        return self.fetched_passes(documents, cutoffs, lambda one: one)

    def fetched_passes[Fetched](
        self,
        documents: Iterable[Document],
        cutoffs: np.ndarray | None,
        fetch: Callable[[Pass], Fetched],
    ) -> Iterator[Fetched]:
        """What `fetch` takes from the device after each pass.

        A GPU encodes one chunk while the caller uses the one before and the next is tokenised.
        That needs no thread, so long as nothing but `fetch` waits for the device.
        """
        tokens = max(inference_tokens(self.encoder.device), FEWEST_TOKENS_IN_CHUNK)
        queued: Iterator[Pass] = iter([])
        for chunk, examples in tokenised_chunks(documents, self.tokenise, tokens):
            self._fit_judged = self._fit_judged or judge_fit(self.tokeniser.tokenizer, chunk)
            ready = list(map(fetch, queued))
            queued = self._scored(chunk, self.encode(chunk, examples), cutoffs)
            yield from ready
        yield from map(fetch, queued)

    def tokenise(self, documents: list[Document]) -> list[Example]:
        return self.tokeniser(documents)

    def encode(self, documents: list[Document], examples: list[Example]) -> Encoded:
        return Encoded(examples, encode(self.encoder, examples, self.precision))

    def _scored(
        self, documents: list[Document], encoded: Encoded, cutoffs: np.ndarray | None
    ) -> Iterator[Pass]:
        start = 0
        for part, scores in encoded.scored(self.head):
            chances = probabilities(document_logits(part, scores), self.head.exclusive)
            own = documents[start : start + len(part.examples)]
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


def as_documents(texts: Texts) -> Iterator[Document]:
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise UserError(
            "pass the texts themselves, such as frame['text'], and not the whole table."
        )
    for number, item in enumerate([texts] if isinstance(texts, str) else texts, 1):
        if isinstance(item, str):
            item = Document(number, checked_unicode(item))
        elif not isinstance(item, Document):
            raise UserError(f"text {number} is a {type(item).__name__}. Pass strings or Documents.")
        check_length(item.text, f"text {number}")
        yield item
