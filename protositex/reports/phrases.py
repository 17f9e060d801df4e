"""Finds the stock phrase on which a prototype leans, if there is one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from protositex.data.documents import Document
from protositex.data.words import word_bounds
from protositex.reports.survey import Decision

FEWEST_WORDS = 4
FEWEST_DOCUMENTS = 8
SMALLEST_SHARE = 0.4
# A phrase grows by a word as long as this share of the clauses that hold it go on alike.
AGREEING = 0.8


@dataclass(frozen=True)
class StockPhrase:
    """The phrase is `document.text[start:end]`, and is in `count` of `total` clauses."""

    document: Document
    start: int
    end: int
    count: int
    total: int


def stock_phrase(decisions: Sequence[Decision]) -> StockPhrase | None:
    """The run of words that many of the deciding clauses share. Copies of a text count once."""
    distinct = list({decision.document.text: decision for decision in decisions}.values())
    bounds = [list(word_bounds(one.document.text, one.start, one.end)) for one in distinct]
    clauses = [
        tuple(one.document.text[start:end].casefold() for start, end in own)
        for one, own in zip(distinct, bounds, strict=True)
    ]

    phrase, count = _commonest_run(clauses, FEWEST_WORDS)
    if count < max(FEWEST_DOCUMENTS, SMALLEST_SHARE * len(clauses)):
        return None
    holding = [
        number for number, words in enumerate(clauses) if phrase in _runs(words, len(phrase))
    ]
    while True:
        longer, agreeing = _commonest_run([clauses[at] for at in holding], len(phrase) + 1)
        if len(longer) <= len(phrase) or agreeing < AGREEING * len(holding):
            break
        phrase, count = longer, agreeing

    number = next(at for at in holding if phrase in _runs(clauses[at], len(phrase)))
    first = _runs(clauses[number], len(phrase)).index(phrase)
    start, end = bounds[number][first][0], bounds[number][first + len(phrase) - 1][1]
    return StockPhrase(distinct[number].document, start, end, count, len(clauses))


def _runs(words: tuple[str, ...], length: int) -> list[tuple[str, ...]]:
    """Every `length` words in a row. A shorter clause is one run, whole."""
    return [words[at : at + length] for at in range(max(len(words) - length, 0) + 1) if words]


def _commonest_run(clauses: Sequence[tuple[str, ...]], length: int) -> tuple[tuple[str, ...], int]:
    counts = Counter(run for words in clauses for run in dict.fromkeys(_runs(words, length)))
    return next(iter(counts.most_common(1)), ((), 0))
