"""Documents, and the rules that turn a row of a user's file into one."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from protositex.errors import UserError

Row = Mapping[str, Any]

LABEL_SEPARATORS = re.compile(r"[,;|]")
FLAG_VALUES = dict.fromkeys(["0", "0.0", "false", "no"], False) | dict.fromkeys(
    ["1", "1.0", "true", "yes"], True
)


@dataclass(frozen=True, slots=True)
class Span:
    """The phrase `text[start:end]` and the labels that it gives its document."""

    start: int
    end: int
    labels: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Document:
    id: str | int
    text: str
    labels: tuple[str, ...] = ()
    spans: tuple[Span, ...] = ()


class Columns(BaseModel):
    """Where a file keeps each part of a document."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    text_column: str = "text"
    """The column that holds the text."""
    id_column: str = "id"
    """The column that holds the id. Without it, a row's id is its number."""
    label_column: str | None = None
    """The labels' column, or 0/1 columns as `a,b,c`. Default: `labels`, `label`, or all 0/1."""
    label_separator: str | None = None
    """What separates the labels in one cell; `none` if a cell is always one label."""
    blank_labels: Literal["none", "skip"] | None = None
    """What a blank label cell means: the row has no label (`none`), or is left out (`skip`)."""
    encoding: str = "utf-8-sig"
    """The encoding of text files."""
    quoting: bool = True
    """Whether quotes enclose cells in CSV and TSV files. If not, they are part of the text."""


def column_key(name: str) -> str:
    """Headers match whatever their case and surrounding spaces."""
    return name.strip().casefold()


def find_column(row: Row, *names: str) -> str | None:
    for name in names:
        if name in row:
            return name
        for column in row:
            if column_key(column) == column_key(name):
                return column
    return None


def is_blank(cell: Any) -> bool:
    # NaN, which is how pandas saves a missing value, differs from itself.
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def parse_text(row: Row, columns: Columns) -> str:
    column = find_column(row, columns.text_column)
    if column is None:
        raise UserError(
            f"no {columns.text_column!r} among the columns {list(row)}. "
            "Name the text's column with --text-column."
        )
    text = row[column]
    if not isinstance(text, str):
        if is_blank(text):
            return ""
        raise UserError(f"the text is {type(text).__name__}, not a string. Save it as a string.")
    return checked_unicode(text)


def checked_unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"character {error.start} of the text is half of a surrogate pair, as left by an "
            "emoji cut in two. Remove it."
        ) from None
    return text


def parse_id(row: Row, columns: Columns, number: int) -> str | int:
    column = find_column(row, columns.id_column)
    if column is None and "id_column" in columns.model_fields_set:
        raise UserError(f"--id-column {columns.id_column!r} is not among {list(row)}.")
    if column is None or is_blank(row[column]):
        return number
    value = row[column]
    return value if isinstance(value, int) else str(value)


def find_label_column(row: Row, columns: Columns) -> str | None:
    names = [columns.label_column] if columns.label_column else ["labels", "label"]
    return find_column(row, *names)


def parse_labels(cell: Any, column: str, separator: str | None) -> tuple[str, ...]:
    """The labels in a cell that holds a list, a list written out, or separated names."""
    if isinstance(cell, str):
        cell = _split_label_cell(cell.strip(), column, separator)
    names = cell if isinstance(cell, list | tuple) else [cell]
    labels = [_label_name(name) for name in names if not is_blank(name)]
    if len(labels) > len(set(labels)) and set(labels) <= {"0", "1", "False", "True"}:
        raise UserError(
            "the labels are a list of 0s and 1s. List the names of the labels that apply, or give "
            "each label a 0/1 column."
        )
    return tuple(sorted(set(labels)))


def _split_label_cell(cell: str, column: str, separator: str | None) -> Any:
    if separator == "none":
        return [cell]
    if cell.startswith("["):
        return written_list(cell, example='["food", "price"]')
    if separator:
        return cell.split(separator)
    found = LABEL_SEPARATORS.search(cell)
    if found and column_key(column) != "labels":
        raise UserError(
            f"{cell!r} in column {column!r} could be one label or several. Pass "
            f"--label-separator '{found.group()}' to split it, or --label-separator none."
        )
    return LABEL_SEPARATORS.split(cell)


def written_list(cell: str, example: str) -> Any:
    """Reads a list that was saved as JSON, or as Python prints it."""
    try:
        return json.loads(cell)
    except ValueError:
        pass
    try:
        # NumPy prints `['a' 'b']`, which Python would read as the one string 'ab'.
        if not re.search(r"""['"]\s+['"]""", cell):
            return ast.literal_eval(cell)
    except (ValueError, SyntaxError):
        pass
    raise UserError(f"cannot read {cell[:60]!r} as a list. Write it like {example}.")


def _label_name(name: Any) -> str:
    if isinstance(name, float) and name.is_integer():
        return str(int(name))
    if isinstance(name, str | int | float):
        return str(name).strip()
    raise UserError(f"the label {name!r} is neither a name nor a number.")


def parse_flag(cell: Any) -> bool | None:
    """The value of a 0/1 cell, or None if it holds anything else."""
    return FLAG_VALUES.get(str(cell).strip().lower())
