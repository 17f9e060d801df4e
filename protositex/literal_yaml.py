"""Reads YAML or JSON in which people name labels and ids, exactly as they wrote them."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from protositex.errors import UserError


class _Loader(yaml.BaseLoader):
    """Reads every value as text, so that the id 007 and the label `no` stay what they are."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        _once_each([(key.value, None) for key, _ in node.value])
        return mapping


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers would keep the last of two equal keys, and so drop an entry without a word."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is there twice. Keep one, or merge them.")
        mapping[key] = value
    return mapping


def read_literally(path: Path, what: str) -> Any:
    try:
        if path.suffix.lower() == ".json":
            return json.loads(path.read_bytes(), object_pairs_hook=_once_each)
        return yaml.load(path.read_bytes(), _Loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"cannot read the {what} in {path}: {error}") from None
