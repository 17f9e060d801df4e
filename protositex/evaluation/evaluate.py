"""Measures a finished model on labelled documents."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from protositex.data.documents import Document
from protositex.evaluation.accuracy import Measures, measure
from protositex.evaluation.claims import Claim, claims_of
from protositex.evaluation.evidence import against_spans, exemplar_agreement, find_sources
from protositex.evaluation.names import LABELS_REREAD
from protositex.evaluation.prototypes import Geometry, by_citation
from protositex.evaluation.rereading import Reader, by_rereading
from protositex.model.prototype_head import PrototypeHead
from protositex.pair.reproduction import Reproduction

if TYPE_CHECKING:
    from protositex.classifier import Classifier
    from protositex.pair.classifier import PairClassifier


def evaluate(
    classifier: Classifier,
    gold: Sequence[Document],
    cutoffs: np.ndarray | None,
    evidence: bool,
    training: Sequence[Document] = (),
    reread: int = LABELS_REREAD,
) -> Measures:
    """`training` gives exemplar agreement. `reread` bounds the measures that read a text again."""
    return decide_and_evaluate(classifier, gold, cutoffs, evidence, training, reread)[1]


def decide_and_evaluate(
    classifier: Classifier,
    gold: Sequence[Document],
    cutoffs: np.ndarray | None,
    evidence: bool,
    training: Sequence[Document] = (),
    reread: int = LABELS_REREAD,
) -> tuple[np.ndarray, Measures]:
    """The decisions, by document and label, and their measures."""
    head, labels, prototypes = classifier.head, classifier.labels, classifier.prototypes
    cutoffs = classifier.judging(gold, cutoffs)
    # The baseline has no evidence to judge: its one "clause" would overlap every span.
    geometry = Geometry(head) if evidence and isinstance(head, PrototypeHead) else None
    sources = find_sources(prototypes, training) if geometry and training else {}
    links = None
    if evidence and classifier.spec.pair:
        links = Reproduction(cast("PairClassifier", classifier).scorer, len(gold), reread)
    decided, scores, gold_pairs = [], [], 0
    claims: list[Claim] = []
    for one in classifier.passes(gold, cutoffs):
        decided.append(one.decisions)
        scores.append(one.probabilities * (True if cutoffs is None else np.isfinite(cutoffs)))
        if links:
            links.add(one)
        if geometry:
            geometry.add(one.encoded)
            claims += claims_of(one, labels, cutoffs, head.exclusive)
            gold_pairs += sum(len(own) for e in one.encoded.examples for own in e.clause_labels)

    decisions, gold_labels = np.concatenate(decided), [document.labels for document in gold]
    multi_label = classifier.spec.multi_label
    measures = measure(decisions, gold_labels, labels, multi_label, np.concatenate(scores))
    if links:
        measures["links"] = links.measures()
    if geometry:
        reader = Reader(classifier, cutoffs)
        measures["evidence"] = _defined(
            against_spans(claims, gold_pairs),
            {"exemplar_agreement": exemplar_agreement(claims, prototypes, sources)},
            by_rereading(reader, claims, reread),
        )
        measures["prototypes"] = _defined(
            geometry.measures(), by_citation(reader, claims, prototypes)
        )
    return decisions, measures


def _defined(*parts: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for part in parts for name, value in part.items() if value is not None}
