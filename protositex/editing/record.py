"""What a model remembers of its edits. It holds no text of a removed exemplar."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from protositex.data.seen import text_keys
from protositex.explain.prototypes import Prototype, clause_key, plain_clause

# A shorter text, such as "Great!", is part of many clauses that owe it nothing.
SHORTEST_QUOTATION = 12
# Any character but one in the middle of a Latin word.
QUOTATION_START = re.compile(r"(?<![a-z])\S")


@dataclass
class Removed:
    """What may never be an exemplar again. Ids change between exports, so texts count too."""

    ids: set[str] = field(default_factory=set)
    keys: set[int] = field(default_factory=set)
    """The `clause_key` of each removed clause, and of its whole document."""
    lengths: set[int] = field(default_factory=set)
    """Of the longer clauses, by which their keys are found within other texts."""

    def add(self, text: str) -> None:
        self.keys.add(clause_key(text))
        if (length := len(plain_clause(text))) >= SHORTEST_QUOTATION:
            self.lengths.add(length)

    def quotes(self, text: str) -> bool:
        """Whether the text is a removed clause, or has one in it."""
        plain = plain_clause(text)
        starts = [found.start() for found in QUOTATION_START.finditer(plain)]
        parts = (plain[at : at + n] for n in self.lengths for at in starts if at + n <= len(plain))
        return not self.keys.isdisjoint([clause_key(text), *text_keys(parts).tolist()])

    def covers(self, document_id: str, document_key: int, text: str) -> bool:
        return document_id in self.ids or document_key in self.keys or self.quotes(text)


@dataclass
class EditRecord:
    history: list[dict[str, Any]] = field(default_factory=list)
    """An entry for each edit and each retraining that carried edits over, oldest first."""
    disabled: list[Prototype] = field(default_factory=list)
    removed: Removed = field(default_factory=Removed)
    added_labels: list[str] = field(default_factory=list)
    """The labels that the model was not trained on."""
    added_examples: int = 0
    last_numbers: dict[str, int] = field(default_factory=dict)
    """These two counts keep an id from being given twice, and so the history unambiguous."""

    def unjudged(self, gold: Iterable[Iterable[str]]) -> set[str]:
        """The added labels that no document has. The documents were not labelled for them."""
        return set(self.added_labels).difference(*gold)
