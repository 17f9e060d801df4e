"""Infers clause labels from document labels, and gives the rows of a training file."""

import logging
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from protositex.data.documents import Columns, Row, parse_id, parse_text
from protositex.data.formats import read_rows
from protositex.data.reading import MODEL_LABELLED, Source, read_documents
from protositex.data.seen import text_keys
from protositex.data.splits import find_splits
from protositex.errors import UserError
from protositex.llm.agreement import Agreement, measure_agreement
from protositex.llm.asking import Progress, ask_all
from protositex.llm.clause_questions import (
    Cut,
    Picks,
    choose_examples,
    clause_question,
    cut,
    few_shot_opening,
)
from protositex.llm.connection import Failure
from protositex.llm.endpoint import Endpoint
from protositex.llm.questions import Message
from protositex.llm.settings import Annotating

logger = logging.getLogger(__name__)

CARRIED_FIELDS = ("annotation", "llm", "given_spans")


@dataclass(frozen=True)
class Annotated:
    rows: list[dict[str, Any]]
    """The documents in order. `annotation` says where each one's spans came from."""
    failures: list[tuple[str | int, str]]
    """The id of each row that was asked about in vain, and the reason."""
    agreement: Agreement | None
    """None unless the LLM answered for a row that has gold spans and was not an example."""


def annotate(
    data: Source,
    endpoint: Endpoint,
    settings: Annotating | None = None,
    examples: Source | None = None,
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> Annotated:
    """Labels the clauses of a file, of rows in memory, or of a folder's training split."""
    settings, columns = settings or Annotating(), columns or Columns()
    cuts, marks = _read(data, columns, settings.language)
    if not any(one.document.labels for one in cuts):
        raise UserError("no row has a label to find in its clauses. Check --label-column.")
    gold = _with_gold_spans(cuts, marks)
    if examples is None:
        shown = choose_examples([cuts[index] for index in gold], settings.shots)
    else:
        shown = _read_examples(examples, columns, settings)
    judged = _unlike(shown, cuts, gold)
    if not settings.replace_spans and len(judged) > settings.compare:
        judged = random.Random(0).sample(judged, settings.compare)
    wanted = {i for i, one in enumerate(cuts) if settings.replace_spans or not one.document.spans}
    asked = [index for index in sorted(wanted.union(judged)) if _needs_asking(cuts[index])]
    if gold and not settings.replace_spans:
        logger.info(
            "%d rows keep the spans that they have; %d of them are also asked about, to measure "
            "agreement. See --replace-spans and --compare.",
            *(len(gold), len(judged)),
        )

    start = few_shot_opening(shown, settings.shots)
    answers = _ask(start, [cuts[index] for index in asked], endpoint, progress)
    outcomes = dict(zip(asked, answers, strict=True))
    compared = [(cuts[i], picks) for i in judged if isinstance(picks := outcomes[i], dict)]
    return Annotated(
        [
            _row(one, marks[index], outcomes.get(index) if index in wanted else None, endpoint)
            for index, one in enumerate(cuts)
        ],
        [(cuts[i].document.id, o.reason) for i, o in outcomes.items() if isinstance(o, Failure)],
        measure_agreement(compared) if compared else None,
    )


def _read(data: Source, columns: Columns, language: str) -> tuple[list[Cut], list[Row]]:
    """The documents, and what an earlier annotation wrote about each."""
    source = find_splits(data)["train"]
    if source is not data:
        logger.info("Reading the training split, %s.", source)
    rows: Iterator[Any]
    if isinstance(source, str | os.PathLike):
        rows = (row for _, row in read_rows(Path(source), columns))
    else:
        source = list(source)
        rows = iter(source)
    documents = read_documents(source, columns)
    marks = {
        (parse_id(row, columns, number), parse_text(row, columns)): {
            field: row[field] for field in CARRIED_FIELDS if row.get(field)
        }
        for number, row in enumerate(rows, 1)
        if isinstance(row, Mapping) and row.get("annotation") == MODEL_LABELLED
    }
    return (
        [cut(document, language) for document in documents],
        [marks.get((document.id, document.text), {}) for document in documents],
    )


def _with_gold_spans(cuts: Sequence[Cut], marks: Sequence[Row]) -> list[int]:
    return [index for index, one in enumerate(cuts) if one.document.spans and not marks[index]]


def _read_examples(examples: Source, columns: Columns, settings: Annotating) -> list[Cut]:
    cuts, marks = _read(examples, columns, settings.language)
    shown = choose_examples([cuts[i] for i in _with_gold_spans(cuts, marks)], settings.shots)
    if settings.shots and not shown:
        raise UserError(
            "--examples has no row to show. One needs 2 to 40 clauses and a span for each of its "
            f"labels, and must not be {MODEL_LABELLED}."
        )
    return shown


def _unlike(shown: Sequence[Cut], cuts: Sequence[Cut], gold: Sequence[int]) -> list[int]:
    """The rows to judge the LLM on: not those whose answer it is shown, nor their copies."""
    seen = set(text_keys(one.document.text for one in shown))
    keys = text_keys(cuts[index].document.text for index in gold)
    return [
        index
        for index, key in zip(gold, keys, strict=True)
        if key not in seen and _needs_asking(cuts[index]) and cuts[index].given_picks()
    ]


def _needs_asking(one: Cut) -> bool:
    return bool(one.document.labels) and len(one.clauses) > 1


def _ask(
    start: list[Message], cuts: Sequence[Cut], endpoint: Endpoint, progress: Progress | None
) -> Iterator[Picks | Failure]:
    questions = [
        clause_question(start, texts, one.document.labels)
        for one in cuts
        for texts in one.passages()
    ]
    outcomes = iter(ask_all(questions, endpoint, progress))
    for one in cuts:
        picks: Picks = {label: [] for label in one.document.labels}
        failure, before = None, 0
        for texts in one.passages():
            outcome = next(outcomes)
            if isinstance(outcome, Failure):
                failure = outcome
            else:
                for label, numbers in outcome.items():
                    picks[label] += [before + number for number in numbers]
            before += len(texts)
        # Spans for a part of a document would teach that the rest has none of its labels.
        yield failure or picks


def _row(
    one: Cut, mark: Row, outcome: Picks | Failure | None, endpoint: Endpoint
) -> dict[str, Any]:
    document = one.document
    # With its own text, a span is never mistaken for one that counts UTF-16 units.
    given = [
        asdict(span) | {"labels": list(span.labels), "text": document.text[span.start : span.end]}
        for span in document.spans
    ]
    row = {"id": document.id, "text": document.text, "labels": list(document.labels)}
    if not isinstance(outcome, dict):
        if given:
            return row | {"spans": given, "annotation": "given", **mark}
        if outcome is not None:
            return row | {"spans": [], "annotation": "failed", **mark}
        if not (document.labels and one.clauses):
            return row | {"spans": [], "annotation": "none"}
        only = _spans(one, {label: [1] for label in document.labels})
        return row | {"spans": only, "annotation": "one clause"}
    kept = mark or ({"given_spans": given} if given else {})
    spans = _spans(one, outcome)
    return row | {"spans": spans, **kept, "annotation": MODEL_LABELLED, "llm": endpoint.llm}


def _spans(one: Cut, picks: Picks) -> list[dict[str, Any]]:
    return [
        {"start": clause.start, "end": clause.end, "labels": labels, "text": text}
        for number, (clause, text) in enumerate(zip(one.clauses, one.texts(), strict=True), 1)
        if (labels := [label for label, numbers in picks.items() if number in numbers])
    ]
