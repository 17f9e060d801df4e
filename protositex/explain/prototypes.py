"""Prototypes as people read them: a name, and the training clauses behind them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exemplar:
    """A clause of a training document, with its offsets in that document."""

    id: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Prototype:
    id: str
    label: str | None
    """None for the attention head, whose prototypes serve every label."""
    row: int
    """Its place among all the slots of the head."""
    name: str
    exemplars: list[Exemplar]
    summary: str = ""
    """A sentence on what its clauses share, if an LLM has written one."""
