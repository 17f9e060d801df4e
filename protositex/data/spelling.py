"""Makes one label of those that differ only in case or spacing."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches

from protositex.data.documents import Document, name_key
from protositex.data.label_cells import Labels, without_point

logger = logging.getLogger(__name__)

MOST_NAMED = 10
ALIKE = 0.8


def count_labels(documents: Iterable[Document]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for labels, count in Counter(document.labels for document in documents).items():
        for label in labels:
            counts[label] += count
    return counts


def respelt(documents: Sequence[Document], known: Collection[str] = ()) -> list[Document]:
    """Each label as `known` spells it, such as a model's labels, or else as it most often is."""
    counts, exact = count_labels(documents), set(known)
    spelling: dict[str, str] = {}
    for label in [*known, *(label for label, _ in counts.most_common())]:
        spelling.setdefault(label_key(label), label)
    changes = {
        old: new for old in counts if old not in exact and (new := spelling[label_key(old)]) != old
    }
    if not changes:
        return list(documents)
    named = [f"{old!r} as {new!r}" for old, new in changes.items()]
    more = f", and {len(named) - MOST_NAMED:,} more" * (len(named) > MOST_NAMED)
    logger.warning("Reading the label %s%s.", ", ".join(named[:MOST_NAMED]), more)

    def changed(labels: Labels) -> Labels:
        return tuple(sorted({changes.get(label, label) for label in labels}))

    return [
        document
        if changes.keys().isdisjoint(document.labels)
        else replace(
            document,
            labels=changed(document.labels),
            spans=tuple(replace(span, labels=changed(span.labels)) for span in document.spans),
        )
        for document in documents
    ]


def likely_meant(label: str, others: Iterable[str]) -> str | None:
    """The label for which this one may be a slip. `level 1` is none for `level 2`."""
    digits = [*filter(str.isdigit, label)]
    rivals = [other for other in others if [*filter(str.isdigit, other)] == digits]
    return next(iter(get_close_matches(label, rivals, 1, ALIKE)), None)


def label_key(label: str) -> str:
    """A model may spell as `1.0` what is read as `1`, and people end a cell with a full stop."""
    key = name_key(without_point(label))
    return key.removesuffix(".") or key
