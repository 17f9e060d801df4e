"""Reads the YAML and JSON files that people write."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from protositex.errors import UserError


def read_yaml(path: Path, what: str, typed: bool) -> Any:
    """Unless `typed`, YAML's values are text, so that the id 007 and the label `no` stay so."""
    base: Any = yaml.SafeLoader if typed else yaml.BaseLoader

    class Loader(base):  # type: ignore[misc]
        def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
            _once_each([(str(key.value), None) for key, _ in node.value])
            return dict(super().construct_mapping(node, deep))

    try:
        if path.suffix.lower() == ".json":
            return json.loads(path.read_bytes(), object_pairs_hook=_once_each)
        with path.open("rb") as file:
            return yaml.load(file, Loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the {what} in {path}: {error}") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would keep the last of two equal keys, and drop the other without a word."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is there twice. Keep one, or merge them.")
        mapping[key] = value
    return mapping
