"""Makes a config from a recipe, then a YAML file, then flags."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from protositex.errors import UserError, suggest_nearest
from protositex.training.config import READ_ONLY_BY, RECIPES, Config
from protositex.yaml_files import read_yaml

logger = logging.getLogger(__name__)

# YAML would make a Boolean of Norwegian's `no`, and a number of a sheet named 2024.
TEXT_SETTINGS = {"descriptions", "id_column", "label_column", "language", "sheet", "text_column"}


def make_config(flags: Mapping[str, Any], file: Path | None = None) -> Config:
    from_file = read_settings(file) if file else {}
    _check_keys(flags, "")
    if flags.get("epochs") or flags.get("steps"):
        # Either flag sets the run's length, in whichever way the file gave it.
        from_file = {**from_file, "epochs": None, "steps": None}
    chosen = {**from_file, **flags}
    defaults = dict(RECIPES.get(str(chosen.get("recipe")), {}))
    if chosen.get("sampling") == "paper":
        # Random labels teach less than similar ones, so it takes more of them.
        defaults.pop("negatives", None)
    try:
        return Config(**{**defaults, **chosen})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise UserError(f"the settings disagree: {problem}.") from None
        key = str(first["loc"][0])
        place = "" if key in flags else f"{file}: "
        raise UserError(f"{place}{key} cannot be {chosen[key]!r}: {problem}.") from None


def warn_of_idle_settings(config: Config) -> None:
    usual = make_config({"recipe": config.recipe})
    for recipes, keys in READ_ONLY_BY.items():
        idle = [key for key in keys if getattr(config, key) != getattr(usual, key)]
        if idle and config.recipe not in recipes:
            message = "The recipe %s does not read %s. Leave that out, or pass --recipe %s."
            logger.warning(message, config.recipe, ", ".join(idle), " or ".join(recipes))


def read_settings(file: Path) -> dict[str, Any]:
    content = read_yaml(file, "settings", typed=True) or {}
    if not isinstance(content, dict):
        raise UserError(f"{file} must hold lines such as `batch_size: 32`.")
    # A pipe has nothing left for this second reading.
    as_text = read_yaml(file, "settings", typed=False) or {}
    settings: dict[str, Any] = {}
    for written, value in content.items():
        if (key := str(written).replace("-", "_")) in settings:
            raise UserError(f"{file}: {key!r} is there twice, with - and with _. Keep one.")
        is_text = key in TEXT_SETTINGS and value is not None
        settings[key] = as_text.get(written, value) if is_text else value
    _check_keys(settings, f"{file}: ")
    return settings


def _check_keys(settings: Mapping[str, Any], place: str) -> None:
    for key in settings:
        if key not in Config.model_fields:
            hint = suggest_nearest(key, Config.model_fields)
            raise UserError(f"{place}there is no setting {key!r}. {hint}")
