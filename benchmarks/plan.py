"""A plan: the sets, seeds and recipes to train side by side, read from YAML."""

from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from protositex.errors import UserError
from protositex.training.config import RECIPES
from protositex.training.settings import make_config

BASELINE = "baseline"

Settings = dict[str, Any]
# Names become those of folders and files.
Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
Seeds = Annotated[list[int], Field(min_length=1)]


class Row(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    set: Name | None = None
    """Default: the row's own name."""
    spans: bool = False
    """Whether training sees the spans. The measures always do."""
    train: PositiveInt | None = None
    validation: PositiveInt | None = None
    test: PositiveInt | None = None
    """These three are the most documents that are taken of each split."""
    coarse: bool = False
    """Whether each label is cut at its first underscore."""
    seeds: Seeds | None = None


class Plan(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    settings: Settings = {}
    seeds: Seeds = [0]
    rows: Annotated[dict[Name, Row], Field(min_length=1)]
    recipes: Annotated[dict[Name, Settings | list[Settings]], Field(min_length=1)]
    """Settings, or a list of candidates from which validation chooses."""
    curves: dict[Name, list[str]] = {}
    """The recipes whose losses are plotted together."""

    def seeds_of(self, row: str) -> list[int]:
        return list(dict.fromkeys(self.rows[row].seeds or self.seeds))

    def candidates(self, recipe: str) -> list[Settings]:
        own = self.recipes[recipe]
        return own if isinstance(own, list) else [own]

    def settings_of(self, recipe: str, candidate: Settings, seed: int) -> Settings:
        named = {"recipe": recipe} if recipe in RECIPES else {}
        return {**self.settings, **named, **candidate, "seed": seed}


def read_plan(path: Path) -> Plan:
    try:
        plan = Plan.model_validate(yaml.safe_load(path.read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the plan {path}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the whole file"
        raise UserError(f"{path}, {place}: {first['msg']}. See docs/benchmarks.md.") from None
    _check_effort(plan, path)
    for recipe in plan.recipes:
        for candidate in plan.candidates(recipe):
            try:
                if "seed" in plan.settings | candidate:
                    raise UserError("the plan's `seeds` give the seed. Leave `seed` out.")
                make_config(plan.settings_of(recipe, candidate, 0))
            except UserError as error:
                raise UserError(f"{path}, recipe {recipe}: {error}") from None
    for group, recipes in plan.curves.items():
        if unknown := [recipe for recipe in recipes if recipe not in plan.recipes]:
            raise UserError(f"{path}, curves.{group}: {unknown[0]!r} is not among the recipes.")
    return plan


def _check_effort(plan: Plan, path: Path) -> None:
    """No recipe may be tuned more than the baseline is."""
    lengths = {
        recipe: len(plan.candidates(recipe))
        for recipe, own in plan.recipes.items()
        if isinstance(own, list) or recipe == BASELINE
    }
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        found = ", ".join(f"{recipe} has {length}" for recipe, length in lengths.items())
        raise UserError(
            f"{path}: give the baseline and each tuned recipe equally many candidates ({found})."
        )
