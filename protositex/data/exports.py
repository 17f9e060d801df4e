"""Finds a row's labels and spans: in its columns, or where doccano or Label Studio puts them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from protositex.data.documents import LABEL_COLUMNS, Columns, Row, find_column, listed, name_key
from protositex.data.label_cells import Labels, label_names, written_out
from protositex.errors import UserError

DOCCANO_COLUMNS = {"id", "text", "label", "Comments"}
NESTED_LIST = re.compile(r"\s*\[\s*[\[{]")


class Marks(NamedTuple):
    """A row's labels and spans as its file has them."""

    column: str
    labels: Any
    """None if the cell is missing."""
    spans: Any
    exported: bool = False
    """If so, offsets may count UTF-16 units, and spans give their labels to a text with none."""


class Task(dict[str, Any]):
    """A task of Label Studio's: its id, the fields of its `data`, and its `annotations`."""


def unwrapped(row: Row, columns: Columns) -> Row:
    if not isinstance(row.get("data"), Mapping) or find_column(row, columns.text_column):
        return row
    if not isinstance(row.get("annotations"), list):
        return {name: cell for name, cell in row.items() if name != "data"} | dict(row["data"])
    return Task({"id": row.get("id"), **row["data"], "annotations": row["annotations"]})


def _label_column(row: Row, columns: Columns) -> str | None:
    if columns.label_column:
        return find_column(row, columns.label_column)
    return find_column(row, *LABEL_COLUMNS) or next(
        (name for name in ("cats", "entities") if isinstance(row.get(name), list)), None
    )


def has_labels(row: Row, columns: Columns) -> bool:
    return isinstance(row, Task) or _label_column(row, columns) is not None


def spans_cell(row: Row) -> Any:
    column = find_column(row, "spans")
    return column and row[column]


def marks_of(row: Row, columns: Columns) -> Marks | None:
    """None for a task that nobody has labelled yet, or whose annotators disagree."""
    column = _label_column(row, columns)
    if isinstance(row, Task) and not (columns.label_column and column):
        return _marks_of_task(row, columns)
    if column is None:
        return Marks("labels", None, spans_cell(row))
    cell = row[column]
    if isinstance(cell, str) and NESTED_LIST.match(cell):
        cell = written_out(cell, '["food", "price"]')
    if isinstance(cell, list) and cell and _is_span(cell[0]):
        return Marks(column, [], cell, exported=True)
    spans = row.get("entities") if column == "cats" and not columns.label_column else None
    # doccano exports the texts that nobody has opened yet just as it does those with no label.
    if cell == [] and not spans and isinstance(row.get("Comments"), list):
        cell = None
    return Marks(column, cell, spans or spans_cell(row), exported=bool(spans))


def _is_span(entry: Any) -> bool:
    if isinstance(entry, Mapping):
        return "start" in entry or "start_offset" in entry
    return isinstance(entry, list | tuple) and len(entry) == 3 and isinstance(entry[2], str)


def _marks_of_task(task: Task, columns: Columns) -> Marks | None:
    try:
        done = [one for one in task["annotations"] if not one.get("was_cancelled")]
        done = [one for one in done if one.get("ground_truth")] or done
        verdicts = [_marks_of_result(one["result"], columns) for one in done]
    except AttributeError, KeyError, TypeError:
        raise UserError("cannot read the annotations. Export the project again as JSON.") from None
    chosen = [_all_labels(marks) for marks in verdicts]
    votes = Counter(chosen).most_common()
    if len(votes) > 1 and columns.disputed is None:
        raise UserError(
            "its annotators chose different labels. Mark one annotation as the ground truth, or "
            "pass --disputed majority or --disputed skip."
        )
    if not votes or (len(votes) > 1 and (columns.disputed == "skip" or votes[0][1] == votes[1][1])):
        return None
    return verdicts[chosen.index(votes[0][0])]


def _all_labels(marks: Marks) -> Labels:
    return label_names(marks.labels or [name for span in marks.spans for name in span["labels"]])


def _marks_of_result(result: list[Any], columns: Columns) -> Marks:
    """`--label-column` names the questions to read, as the labelling interface does."""
    wanted = columns.label_column and set(map(name_key, columns.label_column.split(",")))
    answers: dict[str, Labels] = {}
    spans = []
    for entry in result:
        value, question = entry.get("value", {}), entry.get("from_name", "")
        is_labels = entry.get("type") in ("choices", "taxonomy", "labels")
        if (name_key(question) not in wanted) if wanted else not is_labels:
            continue
        labels = label_names(value.get("labels", value.get("rating", value)))
        if "start" in value:
            spans.append({**value, "labels": labels})
        else:
            answers[question] = labels
    if len(answers) > 1 and not wanted:
        raise UserError(
            f"it answers the questions {listed(answers)}. Choose with --label-column, or pass "
            f"--label-column {','.join(answers)} to learn them all."
        )
    return Marks("labels", [name for own in answers.values() for name in own], spans, True)
