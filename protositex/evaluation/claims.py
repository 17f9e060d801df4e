"""Each predicted label with the clauses given for it: what the evidence measures judge."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from protositex.evaluation.thresholds import decide, probabilities
from protositex.model.encoded import Pass


@dataclass(frozen=True)
class Claim:
    """Clauses are named by their number in the document."""

    text: str
    label: str
    bounds: list[tuple[int, int]]
    """The offsets of every clause of the document."""
    strongest: int
    listed: set[int]
    """The strongest clause, and the others whose own scores would give the label."""
    gold: set[int] | None
    """The clauses in a span of the label. None if the document does not say where it is."""
    prototype: int | None
    """The row of the prototype that the strongest clause cites."""


def claims_of(
    one: Pass, labels: Sequence[str], cutoffs: np.ndarray | None, exclusive: bool
) -> Iterator[Claim]:
    logits = one.scores.clauses.double().cpu().numpy()
    carries = decide(probabilities(logits, exclusive), cutoffs)
    cited = None if one.scores.cited is None else one.scores.cited.cpu().numpy()
    start = 0
    for example, decided in zip(one.encoded.examples, one.decisions, strict=True):
        rows = slice(start, start + len(example.starts))
        bounds = list(zip(example.starts, example.ends, strict=True))
        for column in np.flatnonzero(decided).tolist():
            label, strongest = labels[column], int(logits[rows, column].argmax())
            inside = {at for at, own in enumerate(example.clause_labels) if label in own}
            # A document with no labels needs no spans to say that no clause has one.
            is_ruled_out = label not in example.labels and (example.has_spans or not example.labels)
            yield Claim(
                example.text,
                label,
                bounds,
                strongest,
                listed={strongest, *np.flatnonzero(carries[rows, column]).tolist()},
                gold=inside if inside or is_ruled_out else None,
                prototype=None if cited is None else int(cited[start + strongest, column]),
            )
        start = rows.stop


def mean_of(values: Iterable[float]) -> float | None:
    """None for a mean of nothing, which is undefined and not zero."""
    found = list(values)
    return float(sum(found) / len(found)) if found else None
