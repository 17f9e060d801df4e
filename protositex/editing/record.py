"""What a model remembers of its edits. It holds no text of a removed exemplar."""

from dataclasses import dataclass, field
from typing import Any

from protositex.explain.prototypes import Prototype


@dataclass
class Removed:
    """What may never be an exemplar again. Ids change between exports, so texts count too."""

    ids: set[str] = field(default_factory=set)
    keys: set[int] = field(default_factory=set)
    """The `clause_key` of each removed clause, and of its whole document."""

    def covers(self, document_id: str, *keys: int) -> bool:
        return document_id in self.ids or not self.keys.isdisjoint(keys)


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
