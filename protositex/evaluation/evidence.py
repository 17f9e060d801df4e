"""Whether a model's reasons are those that people marked with spans."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from protositex.data.documents import Document
from protositex.errors import UserError
from protositex.evaluation.claims import Claim, mean_of
from protositex.explain.prototypes import Exemplar, Prototype

logger = logging.getLogger(__name__)

Sources = dict[Exemplar, Document]


def against_spans(claims: Sequence[Claim], gold_pairs: int) -> dict[str, float | None]:
    """`gold_pairs` counts each clause once for each label that a span gives it."""
    judged = [(claim, claim.gold) for claim in claims if claim.gold is not None]
    right = [(claim, gold) for claim, gold in judged if gold]
    hits = sum(len(claim.listed & gold) for claim, gold in judged)
    listed = sum(len(claim.listed) for claim, _ in judged)
    return {
        "pointing": mean_of(claim.strongest in gold for claim, gold in right),
        "pointing_random": mean_of(len(gold) / len(claim.bounds) for claim, gold in right),
        "clause_f1": 2 * hits / (listed + gold_pairs) if gold_pairs else None,
    }


def find_sources(prototypes: Sequence[Prototype], training: Sequence[Document]) -> Sources:
    """The training document of each exemplar. Ids may repeat, so the text must match too."""
    by_id = defaultdict(list)
    for document in training:
        by_id[str(document.id)].append(document)
    exemplars = {one for prototype in prototypes for one in prototype.exemplars}
    sources = {}
    for one in exemplars:
        # An id may have been hidden, or be a row's number in a file that has changed since.
        for documents in (by_id[one.id], training):
            matches = (own for own in documents if own.text[one.start : one.end] == one.text)
            if source := next(matches, None):
                sources[one] = source
                break
    if exemplars and not sources:
        raise UserError(
            "none of the model's exemplars is in the training documents given. "
            "Name the file that it was trained on."
        )
    if missing := len(exemplars) - len(sources):
        logger.warning("Left out %d exemplars that are not in the training documents.", missing)
    return sources


def exemplar_agreement(
    claims: Sequence[Claim], prototypes: Sequence[Prototype], sources: Sources
) -> float | None:
    by_spans = any(document.spans for document in sources.values())
    if not by_spans and all(prototype.label for prototype in prototypes):
        # A label's own prototypes take exemplars only from its documents: this would be 100%.
        return None
    exemplars = {prototype.row: prototype.exemplars for prototype in prototypes}
    verdicts = (
        _carries(one, sources[one], claim.label, by_spans)
        for claim in claims
        if claim.prototype is not None
        for one in exemplars[claim.prototype]
        if one in sources
    )
    return mean_of(verdict for verdict in verdicts if verdict is not None)


def _carries(exemplar: Exemplar, source: Document, label: str, by_spans: bool) -> bool | None:
    """None where the spans do not say."""
    if not by_spans:
        return label in source.labels
    spans = [span for span in source.spans if label in span.labels]
    if not source.spans or (label in source.labels and not spans):
        return None
    return any(span.start < exemplar.end and exemplar.start < span.end for span in spans)
