"""Reads a row's spans, and refuses those that cannot be what their author meant."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from protositex.data.documents import Span, is_blank, name_key, whole_if_it_is
from protositex.data.label_cells import Labels, label_names, written_out
from protositex.errors import UserError

EXAMPLE = '[{"start": 0, "end": 10, "labels": ["staff"]}]'
HOW_TO_SAY = "Say what offsets count with --offsets code-points or --offsets utf-16 (UTF-16 units)."


def parse_spans(cell: Any, text: str, offsets: str | None, exported: bool) -> tuple[Span, ...]:
    """The spans in code points. Annotation tools count in UTF-16 units or not, as it happens."""
    if is_blank(cell):
        return ()
    try:
        entries = written_out(cell, EXAMPLE) if isinstance(cell, str) else cell
        read = [_entry(entry) for entry in entries]
    except KeyError, TypeError, ValueError:
        raise UserError(f"cannot read the spans. Write them like {EXAMPLE}.") from None
    # Only a character such as an emoji takes two units.
    units = b"" if text.isascii() else text.encode("utf-16-le")
    if len(units) <= 2 * len(text):
        return tuple(_checked(span, phrase, text) for span, phrase in read)
    shifted = [_from_units(span, units) for span, _ in read]
    bare = [
        (span, other) for (span, phrase), other in zip(read, shifted, strict=True) if not phrase
    ]
    in_units = offsets == "utf-16" if offsets else _counts_units(bare, text, exported)
    spans = []
    for (span, phrase), other in zip(read, shifted, strict=True):
        use_other = not _selects(span, phrase, text) if phrase else in_units
        fits = other and (not phrase or _selects(other, phrase, text))
        if use_other and not (fits or phrase):
            raise UserError(f"the span {span.start} to {span.end} does not fit. {HOW_TO_SAY}")
        spans.append(_checked(other if other and use_other and fits else span, phrase, text))
    return tuple(spans)


def _entry(entry: Any) -> tuple[Span, str | None]:
    """A span, and the phrase that it says it selects."""
    if isinstance(entry, Mapping):
        ending = "" if "start" in entry else "_offset"
        start, end, phrase = entry[f"start{ending}"], entry[f"end{ending}"], entry.get("text")
        labels = entry["labels"] if "labels" in entry else entry["label"]
    else:
        (start, end, labels), phrase = entry, None
    start, end = whole_if_it_is(start), whole_if_it_is(end)
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(phrase, str | None)):
        raise TypeError
    return Span(start, end, label_names(labels)), phrase


def _from_units(span: Span, units: bytes) -> Span | None:
    """The span if its offsets count UTF-16 units, or None if they cannot."""
    if not 0 <= span.start < span.end <= len(units) // 2:
        return None
    try:
        start, end = (len(units[: 2 * at].decode("utf-16-le")) for at in (span.start, span.end))
    except UnicodeDecodeError:
        return None
    return Span(start, end, span.labels)


def _counts_units(pairs: list[tuple[Span, Span | None]], text: str, exported: bool) -> bool:
    """Judges by which reading selects whole words. Our own format says code points."""
    differing = [(span, other) for span, other in pairs if span != other]
    if not differing:
        return False
    as_points = all(_is_whole_words(span, text) for span, _ in differing)
    as_units = all(other and _is_whole_words(other, text) for _, other in differing)
    if exported and as_points != as_units:
        return as_units
    if not all(other for _, other in differing) or not (exported or as_units > as_points):
        return False
    span, other = differing[0]
    assert other
    raise UserError(
        f"the span {span.start} to {span.end} may be shifted: it selects "
        f"{text[span.start : span.end]!r}, or {text[other.start : other.end]!r} if an emoji "
        f"counts as two. {HOW_TO_SAY}"
    )


def _is_whole_words(span: Span, text: str) -> bool:
    ends, phrase = (span.start, span.end), text[span.start : span.end]
    cuts_a_word = any(0 < at < len(text) and text[at - 1 : at + 1].isalnum() for at in ends)
    return span.end <= len(text) and phrase == phrase.strip() and not cuts_a_word


def _selects(span: Span, phrase: str, text: str) -> bool:
    selected = text[span.start : span.end]
    # Label Studio writes a line break in a phrase as a backslash and an n.
    return span.end <= len(text) and phrase in (
        selected,
        selected.replace("\r", "\\n").replace("\n", "\\n"),
    )


def _checked(span: Span, phrase: str | None, text: str) -> Span:
    if not 0 <= span.start < span.end <= len(text):
        raise UserError(
            f"the span {span.start} to {span.end} is not within the text's {len(text)} "
            "characters. Offsets count from 0, and a span ends after its start."
        )
    if phrase and not _selects(span, phrase, text):
        raise UserError(
            f"the span {span.start} to {span.end} selects {text[span.start : span.end]!r}, and "
            f"not its own text {phrase!r}. Correct its offsets, which seem shifted."
        )
    return span


def agreeing(spans: tuple[Span, ...], labels: Labels) -> tuple[Span, ...]:
    """The spans with their labels spelt as their document spells them."""
    if all(label in labels for span in spans for label in span.labels):
        return spans
    spelling = {name_key(label): label for label in labels}
    for label in (label for span in spans for label in span.labels):
        if name_key(label) not in spelling:
            raise UserError(
                f"a span has the label {label!r}, which its document lacks. Add it to the "
                "document's labels, or remove the span. In an annotation tool's export, "
                "--label-column chooses between the two."
            )
    return tuple(
        replace(span, labels=label_names([spelling[name_key(label)] for label in span.labels]))
        for span in spans
    )
