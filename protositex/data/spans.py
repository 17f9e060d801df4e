"""Reads a row's spans, and refuses those that cannot be what their author meant."""

from typing import Any

from protositex.data.documents import Row, Span, find_column, is_blank, parse_labels, written_list
from protositex.errors import UserError


def parse_spans(row: Row, text: str, labels: tuple[str, ...]) -> tuple[Span, ...]:
    example = '[{"start": 0, "end": 10, "labels": ["staff"]}]'
    column = find_column(row, "spans")
    if column is None or is_blank(row[column]):
        return ()
    cell = row[column]
    entries = written_list(cell, example) if isinstance(cell, str) else cell
    try:
        spans = tuple(
            Span(
                _offset(entry["start"]),
                _offset(entry["end"]),
                parse_labels(entry["labels"], "labels", "none"),
            )
            for entry in entries
        )
        quoted = [entry.get("text") for entry in entries]
    except (KeyError, TypeError):
        raise UserError(f"cannot read the spans. Write them like {example}.") from None
    for span, phrase in zip(spans, quoted, strict=True):
        _check_span(span, text, labels)
        selected = text[span.start : span.end]
        if (selected != phrase) if phrase else _looks_like_utf_16(span, text):
            raise UserError(
                f"the span {span.start} to {span.end} selects {selected!r}, "
                "so its offsets seem shifted. They must count code points, not UTF-16 units."
            )
    return spans


def _offset(value: Any) -> Any:
    """A table with missing values saves whole numbers as 12.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _looks_like_utf_16(span: Span, text: str) -> bool:
    """Whether a span is ragged as it stands, but whole words if an emoji counts as two."""
    units = text[: span.end].encode("utf-16-le")
    start, end = (
        len(units[: 2 * at].decode("utf-16-le", "ignore")) for at in (span.start, span.end)
    )

    def is_whole_words(start: int, end: int) -> bool:
        cuts_a_word = any(
            0 < at < len(text) and text[at - 1 : at + 1].isalnum() for at in (start, end)
        )
        return text[start:end] == text[start:end].strip() and not cuts_a_word

    return is_whole_words(start, end) and not is_whole_words(span.start, span.end)


def _check_span(span: Span, text: str, labels: tuple[str, ...]) -> None:
    whole_numbers = isinstance(span.start, int) and isinstance(span.end, int)
    if not (whole_numbers and 0 <= span.start < span.end <= len(text)):
        raise UserError(
            f"the span {span.start!r} to {span.end!r} is not within the text's {len(text)} "
            "characters. Offsets are whole numbers that count code points, not UTF-16 units."
        )
    if strangers := sorted(set(span.labels) - set(labels)):
        raise UserError(
            f"a span has the label {strangers[0]!r}, which its document lacks. "
            "Add it to the document's labels, or remove the span."
        )
