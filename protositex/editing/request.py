"""The edits that a person asks for, from a YAML or JSON file or from a dictionary."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from protositex.data.segment import has_content
from protositex.errors import UserError, suggest_nearest
from protositex.explain.privacy import is_shareable
from protositex.yaml_files import read_yaml

Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _check_example(text: str) -> str:
    if not has_content(text):
        raise ValueError("it has no words")
    if not is_shareable(text):
        raise ValueError("examples travel with the model, so take out the address or long number")
    return text


class Addition(BaseModel):
    """One new prototype, for a label that the model has or for a new one."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    label: Word
    examples: list[Annotated[Word, AfterValidator(_check_example)]] = Field(min_length=1)
    name: Word | None = None


class Edits(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    rename: dict[str, Word] = {}
    disable: list[str] = []
    enable: list[str] = []
    remove_exemplars: list[str] = []
    add: list[Addition] = []


EditSource = Edits | Mapping[str, Any] | str | os.PathLike[str]


def read_edits(source: EditSource) -> Edits:
    place, content = "the edits", source
    if isinstance(source, str | os.PathLike):
        place, content = f"{source}", read_yaml(Path(source), "edits", typed=False)
    if not isinstance(content, Mapping | Edits):
        raise UserError(f"{place} must hold lines such as `disable: [staff/3]`.")
    try:
        edits = Edits.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{place}: {_first_problem(error)}") from None
    if edits == Edits():
        raise UserError(f"{place}: nothing to do. Use {', '.join(Edits.model_fields)}.")
    if both := set(edits.disable) & set(edits.enable):
        raise UserError(f"{place}: {min(both)!r} is under both disable and enable. Keep one.")
    return edits


def _first_problem(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    path = first["loc"]
    if first["type"] == "extra_forbidden":
        known = (Edits if len(path) == 1 else Addition).model_fields
        return f"there is no key {path[-1]!r}. {suggest_nearest(str(path[-1]), known)}"
    where = ", ".join(f"item {part + 1}" if isinstance(part, int) else part for part in path)
    return f"{where}: {first['msg'].removeprefix('Value error, ')}."
