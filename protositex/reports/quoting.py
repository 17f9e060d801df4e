"""The one gate through which a report quotes training and validation text."""

from collections.abc import Callable

from protositex.classifier import Classifier
from protositex.data.documents import Document
from protositex.explain.privacy import is_shareable
from protositex.explain.prototypes import clause_key

LONGEST_QUOTE = 300

Quote = Callable[[Document, int, int], str | None]
"""`quote`, for a given classifier."""


def quote(classifier: Classifier, document: Document, start: int, end: int) -> str | None:
    """A short passage. None if it holds contact details, or text that an edit has removed."""
    cut = min(end, start + LONGEST_QUOTE)
    if not is_shareable(document.text, start, cut) or _was_removed(
        classifier, document, start, cut
    ):
        return None
    return document.text[start:cut] + ("…" if cut < end else "")


def _was_removed(classifier: Classifier, document: Document, start: int, end: int) -> bool:
    removed = classifier.edits.removed
    if not (removed.ids or removed.keys):
        return False
    (example,) = classifier.tokeniser([document])
    clauses = [
        document.text[first:last]
        for first, last in zip(example.starts, example.ends, strict=True)
        if first < end and start < last
    ]
    key = clause_key(document.text)
    return any(removed.covers(example.id, key, one) for one in (document.text[start:end], *clauses))
