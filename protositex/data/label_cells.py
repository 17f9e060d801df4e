"""Reads the labels in one cell: a list, a list written out, or names with separators."""

import ast
import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from protositex.data.documents import (
    SPREADSHEET_ERRORS,
    checked_unicode,
    is_blank,
    name_key,
)
from protositex.errors import UserError

Labels = tuple[str, ...]

SEPARATORS = re.compile("[,;|\n，；]")
WRITTEN_OUT = re.compile(r"""\s*(\[|[({]\s*['"])""")
WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
DECIMAL_COMMA = re.compile(r"\s*-?[0-9]+,[0-9]+\s*")
QUOTED = re.compile(r"""(['"])([^'"]*)\1""")
FLAG_VALUES = dict.fromkeys(["0", "0.0", "false", "no", "n"], False) | dict.fromkeys(
    ["1", "1.0", "true", "yes", "y", "x", "✓", "✔"], True
)


class LabelCells:
    """Splits each distinct cell once, and keeps what is needed to see that it split them well."""

    def __init__(self, separator: str | None) -> None:
        self.separator = separator
        self.from_doccano = False
        self._labels: dict[Any, Labels] = {}
        self._split: dict[str, tuple[str, str]] = {}

    def labels(self, cell: Any, column: str, place: str) -> Labels:
        if isinstance(cell, str):
            if cell not in self._labels:
                self._labels[cell] = self._of_string(cell, column, place)
            return self._labels[cell]
        if isinstance(cell, list) and all(type(name) is str for name in cell):
            if (key := tuple(cell)) not in self._labels:
                self._labels[key] = label_names(cell)
            return self._labels[key]
        return label_names(cell)

    def _of_string(self, cell: str, column: str, place: str) -> Labels:
        if WRITTEN_OUT.match(cell) and (self.separator != "none" or _is_json(cell)):
            return label_names(written_out(cell, '["food", "price"]'))
        if self.separator == "none":
            return label_names(cell)
        if self.separator is None:
            self._split[cell] = place, column
        names = cell.split(self.separator) if self.separator else SEPARATORS.split(cell)
        return label_names([_unquoted(name.strip()) for name in names])

    def check_separators(self) -> None:
        """A comma may be part of a name. It is not, if the names around it also occur alone."""
        used = {mark for cell in self._split for mark in SEPARATORS.findall(cell.strip())}
        for mark in [*sorted(used), "#"]:
            cells = [cell for cell in self._split if mark in cell.strip()]
            if not cells:
                continue
            others = (own for c, own in self._labels.items() if mark not in str(c).strip())
            alone = {name_key(label) for own in others for label in own}
            proven = {
                cell
                for cell in cells
                if alone.issuperset(
                    name_key(part) for name in self._labels[cell] for part in name.split(mark)
                )
            }
            if mark == "#":
                # doccano joins labels with it, and some public data has it within its names.
                doubtful = [cell for cell in cells if cell in proven or self.from_doccano]
            else:
                column = self._split[cells[0]][1]
                expected = name_key(column) == "labels" and (mark != "," or len(used) == 1)
                expected = expected and not all(map(DECIMAL_COMMA.fullmatch, cells))
                trusted = expected or 2 * len(proven) > len(cells)
                doubtful = [] if trusted else [cell for cell in cells if cell not in proven]
            if doubtful:
                raise self._doubt(doubtful[0], mark, used - {mark})

    def _doubt(self, cell: str, mark: str, other_marks: set[str]) -> UserError:
        place, column = self._split[cell]
        to_split, to_keep = (
            "$'\\n'" if one == "\n" else repr(one)
            for one in (mark, min(other_marks, default="none"))
        )
        return UserError(
            f"{place}: {cell!r} in column {column!r} could be one label or several. Pass "
            f"--label-separator {to_split} to split it, or --label-separator {to_keep} not to."
        )


def _unquoted(name: str) -> str:
    return match[2] if (match := QUOTED.fullmatch(name)) else name


def _is_json(cell: str) -> bool:
    return cell.strip()[:2] in ('["', '{"', "[]")


def written_out(cell: str, example: str) -> Any:
    """Reads a list that was saved as JSON, or as Python prints it."""
    try:
        return json.loads(cell)
    except ValueError:
        pass
    try:
        # NumPy prints `['a' 'b']`, which Python would read as the one string 'ab'.
        if not re.search(r"""['"]\s+['"]""", cell):
            return ast.literal_eval(cell.strip())
    except ValueError, SyntaxError, TypeError:
        pass
    raise UserError(f"cannot read {cell[:60]!r} as a list. Write it like {example}.")


def label_names(value: Any) -> Labels:
    """The labels in a name, a number, a list of those, or a mapping of names to 0 or 1."""
    labels = [_label_name(name) for name in _listed(value) if not is_blank(name)]
    if len(labels) > len(set(labels)) and set(labels) <= {"0", "1", "False", "True"}:
        raise UserError(
            "the labels are a list of 0s and 1s. List the names of the labels that apply, or give "
            "each label a 0/1 column."
        )
    return tuple(sorted(set(labels)))


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set):
        return [
            name for item in value for name in (_listed(item) if type(item) is dict else [item])
        ]
    if not isinstance(value, Mapping):
        return [value]
    # These two are how Label Studio writes a choice of several.
    if isinstance(value.get("choices"), list):
        return list(value["choices"])
    if isinstance(value.get("taxonomy"), list):
        return ["/".join(path) if isinstance(path, list) else path for path in value["taxonomy"]]
    flags = {name: cell is not None and parse_flag(cell) for name, cell in value.items()}
    return [value] if None in flags.values() else [name for name in flags if flags[name]]


def _label_name(name: Any) -> str:
    if not isinstance(name, str | int | float | Decimal):
        raise UserError(f"the label {str(name)[:60]} is neither a name nor a number.")
    text = checked_unicode(str(name).strip(), "a label")
    if text in SPREADSHEET_ERRORS:
        raise UserError(f"the label is the spreadsheet error {text}. Mend its formula.")
    return without_point(text)


def without_point(label: str) -> str:
    """A table with missing values saves the label 1 as 1.0."""
    return match[1] if (match := WHOLE_NUMBER.fullmatch(label)) else label


def parse_flag(cell: Any) -> bool | None:
    """The value of a 0/1 cell, or None if it holds anything else."""
    return FLAG_VALUES.get(str(cell).strip().lower())
