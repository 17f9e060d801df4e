"""The words by which a pair model knows each label. This module imports nothing heavy."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import regex

from protositex.errors import UserError, suggest_nearest
from protositex.yaml_files import read_yaml

FORM = "lines such as `card_arrival: my card has not come yet`"


def readable(label: str) -> str:
    """`card_arrival` and `CardArrival` become "card arrival"."""
    words = regex.sub(r"(?<=\p{Ll})(?=\p{Lu})|[_:/.-]+", " ", label).split()
    return " ".join(word.lower() if word.istitle() else word for word in words) or label


def read_descriptions(source: Any) -> dict[str, str]:
    """From a mapping, or a YAML or JSON file of one. A description may be blank."""
    place = "descriptions"
    if isinstance(source, str | os.PathLike):
        place = str(source)
        source = read_yaml(Path(source), "descriptions", typed=False)
    if not isinstance(source, Mapping):
        raise UserError(f"{place} must hold {FORM}.")
    for label, description in source.items():
        if not (isinstance(label, str) and label.strip() and isinstance(description, str)):
            raise UserError(f"{place}: cannot read the entry {label!r}. Write {FORM}.")
    return {label.strip(): " ".join(words.split()) for label, words in source.items()}


def choose_wordings(labels: Sequence[str], descriptions: Mapping[str, str] | None) -> list[str]:
    described = descriptions or {}
    for label in sorted(described.keys() - set(labels)):
        hint = suggest_nearest(label, labels)
        raise UserError(f"{label!r} has a description, and no training row has that label. {hint}")
    return [described.get(label) or readable(label) for label in labels]
