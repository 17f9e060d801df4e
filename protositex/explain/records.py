"""The shapes of the records that `predict` and `explain` give."""

from typing import Any, NotRequired, TypedDict, cast


class Prediction(TypedDict):
    id: str | int
    labels: list[str]
    scores: dict[str, float]


class ClauseEvidence(TypedDict):
    start: int
    end: int
    contribution: float
    similarity: float | None
    prototype: str | None
    silenced_by: NotRequired[str]
    """The disabled prototype that claimed the clause, which then cites none."""


class LabelEvidence(TypedDict):
    label: str
    logit: float
    bias: float
    clauses: list[ClauseEvidence]


class ClauseContrast(TypedDict):
    start: int
    end: int
    contribution: float
    """What the clause gives the predicted label, less what it gives the other."""


class Contrast(TypedDict):
    label: str
    margin: float
    """This predicted label's logit less the other's: `bias` plus the contributions."""
    bias: float
    clauses: list[ClauseContrast]


class Versus(TypedDict):
    label: str
    needed: float
    """The score at which it is predicted: its threshold, or the score of the best label."""
    shortfall: float | None
    """How far its logit is below that: 0 if it was predicted, and None for a blank text."""
    closest: ClauseEvidence | None
    contrasts: list[Contrast]


class Explanation(Prediction):
    text: str
    evidence: list[LabelEvidence]
    prototypes: dict[str, dict[str, Any]]
    versus: NotRequired[Versus]


class ShownInNotebooks(dict[str, Any]):
    """An `Explanation` that is a dictionary like any other, until a notebook displays it."""

    def _repr_html_(self) -> str:
        from protositex.reports.explanations import notebook_view

        return notebook_view(cast(Explanation, self))


def supporting_clauses(entry: LabelEvidence) -> list[ClauseEvidence]:
    """The strongest clause, and the others that do not speak against the label."""
    strongest, *others = entry["clauses"]
    return [strongest, *(clause for clause in others if clause["contribution"] >= 0)]
