"""A finished pair model."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from os import PathLike
from statistics import median
from typing import Self

from protositex.classifier import Classifier, Texts, Thresholds, as_documents
from protositex.data.documents import Document
from protositex.data.spelling import label_key, likely_meant
from protositex.data.tokenise import Example
from protositex.errors import UserError
from protositex.explain.evidence import check_top_k, check_versus
from protositex.model.encoded import Encoded
from protositex.pair.encoder import PairEncoder
from protositex.pair.explaining import explain_pass
from protositex.pair.head import PairHead
from protositex.pair.pieces import as_examples, cut_labels
from protositex.pair.records import PairExplanation
from protositex.pair.scoring import Scorer
from protositex.pair.wording import read_descriptions, readable

logger = logging.getLogger(__name__)


class PairClassifier(Classifier):
    encoder: PairEncoder
    head: PairHead

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.spec, self.tokeniser, self.encoder, self.head, self.precision)

    def with_labels(self, descriptions: Mapping[str, str] | str | PathLike[str]) -> Self:
        """A copy that also scores these labels, or reads those that it has by these words.

        With a blank description, a new label is read by its name and a known one as before.
        Nothing is trained, and a new label of a multi-label model takes the median threshold.
        """
        assert self.spec.pair
        wordings = dict(zip(self.labels, self.spec.pair.wordings, strict=True))
        spelling = {label_key(label): label for label in self.labels}
        for name, words in read_descriptions(descriptions).items():
            label = name if name in wordings else spelling.setdefault(label_key(name), name)
            if label not in wordings and (alike := likely_meant(label, self.labels)):
                logger.warning("Adding %r as a new label, beside the model's %r.", label, alike)
            wordings[label] = words or wordings.get(label) or readable(label)
        options = replace(self.spec.pair, wordings=list(wordings.values()))
        spec = replace(self.spec, labels=list(wordings), pair=options)
        cut_labels(self.tokeniser, spec)
        usual = dict.fromkeys(wordings, median(self.thresholds.values())) if self.thresholds else {}
        return replace(self, spec=spec, thresholds=usual | self.thresholds)

    def with_shortlist(self, size: int) -> Self:
        """A copy that pairs each text with this many labels; with 0, all."""
        assert self.spec.pair
        if size < 0 or size == 1:
            raise UserError(f"--shortlist is {size}. Give 2 labels or more, or 0 for all.")
        return replace(self, spec=replace(self.spec, pair=replace(self.spec.pair, shortlist=size)))

    def tokenise(self, documents: list[Document]) -> list[Example]:
        return as_examples(self.tokeniser, documents)

    def encode(self, documents: list[Document], examples: list[Example]) -> Encoded:
        return self.scorer.encode(examples)

    def stream_explanations(
        self,
        texts: Texts,
        thresholds: Thresholds = None,
        versus: str | None = None,
        top_k: int | None = None,
    ) -> Iterator[PairExplanation]:
        check_top_k(top_k)
        check_versus(versus, self.labels)
        passes = self.passes(as_documents(texts), self.cutoffs(thresholds))
        return (
            record for one in passes for record in explain_pass(self.scorer, one, versus, top_k)
        )
