"""Documents, and where a row of a user's file keeps its text and its id."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from protositex.data.limits import check_length
from protositex.errors import UserError

Row = Mapping[str, Any]
# A row, after the words that tell a user where it is.
PlacedRow = tuple[str, Row]

LABEL_COLUMNS = ("labels", "label")
# What a spreadsheet saves in place of a formula that failed.
SPREADSHEET_ERRORS = {"#DIV/0!", "#ERROR!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))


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


def _joined(names: Any) -> Any:
    return ",".join(map(str, names)) if isinstance(names, list | tuple) else names


class Columns(BaseModel):
    """Where a file keeps each part of a document."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    text_column: str = "text"
    """The column that holds the text."""
    id_column: str = "id"
    """The column that holds the id. Without it, a row's id is its number."""
    label_column: Annotated[str, BeforeValidator(_joined)] | None = None
    """The labels' column, or 0/1 columns as `a,b,c`. Default: `labels`, `label`, or all 0/1."""
    label_separator: str | None = None
    """What separates the labels in one cell; `none` if a cell is always one label."""
    blank_labels: Literal["none", "skip"] | None = None
    """What a blank label cell means: the row has no label (`none`), or is left out (`skip`)."""
    disputed: Literal["majority", "skip"] | None = None
    """For a Label Studio task whose annotators disagree: take the `majority`, or `skip` it."""
    offsets: Literal["code-points", "utf-16"] | None = None
    """What the offsets of spans count. Needed only if emoji leave that in doubt."""
    sheet: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """The sheet of a workbook. Default: the one that has the text column."""
    encoding: str = "utf-8"
    """The encoding of text files."""
    quoting: bool = True
    """Whether quotes enclose cells in CSV and TSV files. If not, they are part of the text."""


def name_key(name: str) -> str:
    """The names of columns, and of labels, match whatever their case and spacing."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().translate(INVISIBLE).split())


def find_column(row: Row, *names: str) -> str | None:
    return names[0] if names and names[0] in row else _find_column(tuple(row), names)


@lru_cache(maxsize=256)
def _find_column(header: tuple[str, ...], names: tuple[str, ...]) -> str | None:
    by_key = {name_key(column): column for column in reversed(header)}
    found = (name if name in header else by_key.get(name_key(name)) for name in names)
    return next(filter(None, found), None)


def is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return is_missing(cell)


def is_missing(cell: Any) -> bool:
    # NaN, which is how pandas saves a missing value, differs from itself.
    return cell is None or cell != cell


def whole_if_it_is(cell: Any) -> Any:
    """Workbooks, and tables with missing values, save whole numbers as 12.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def listed(names: Iterable[Any], most: int = 12) -> str:
    """The first of some names, short enough for a message."""
    shown = [repr(str(name)[:60]) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" * (len(shown) > most))


def rows_of(count: int, split: str | None = None) -> str:
    """Such as "1 row", or "1,200 training rows"."""
    kind = "training" if split == "train" else split
    return " ".join(filter(None, [f"{count:,}", kind, "row" if count == 1 else "rows"]))


def no_text_column(header: Iterable[Any], columns: Columns) -> str:
    return (
        f"no {columns.text_column!r} among the columns {listed(header)}. "
        "Name the text's column with --text-column."
    )


def parse_text(row: Row, columns: Columns) -> str:
    column = find_column(row, columns.text_column)
    if column is None:
        raise UserError(no_text_column(row, columns))
    text = row[column]
    if isinstance(text, str):
        check_length(text)
        return "" if text[:1] == "#" and text in SPREADSHEET_ERRORS else checked_unicode(text)
    if isinstance(text, list | tuple | Mapping | bytes):
        raise UserError(
            f"the text is {type(text).__name__}, not a string. Save one string in each row "
            "(in pandas, with orient='records')."
        )
    # A spreadsheet makes a number of a review that says only "10".
    return "" if is_blank(text) else str(text)


def checked_unicode(text: str, what: str = "the text") -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise UserError(
                f"character {error.start} of {what} is half of a surrogate pair, as left by an "
                "emoji cut in two. Remove it."
            ) from None
    return text


def parse_id(row: Row, columns: Columns, number: int) -> str | int:
    column = find_column(row, columns.id_column)
    if column is None:
        if columns.id_column != "id":
            raise UserError(f"--id-column {columns.id_column!r} is not among {listed(row)}.")
        return number
    value = row[column]
    if is_blank(value):
        return number
    if isinstance(value, str):
        return checked_unicode(value, "the id")
    value = whole_if_it_is(value)
    return value if isinstance(value, int) else str(value)
