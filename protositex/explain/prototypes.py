"""Prototypes as people read them: a name, and the training clauses behind them."""

from dataclasses import dataclass

from protositex.data.seen import plain, text_keys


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
    renamed: bool = False
    """Whether a person chose its name."""
    added: bool = False
    """Whether it was made from a person's examples, after training."""


def plain_clause(text: str) -> str:
    """A clause as it is compared: without case, extra spaces or a closing mark."""
    return plain(text).rstrip(" .,;!")


def clause_key(text: str) -> int:
    """A hash of `plain_clause`."""
    return int(text_keys([plain_clause(text)])[0])
