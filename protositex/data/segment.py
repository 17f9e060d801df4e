"""Cuts a text into sentences and clauses.

Everything here chooses places to cut, and the pieces are slices of the text as given. So no
character can be lost or moved, whatever the sentence splitter makes of it.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import regex
import sentencex

# The splitter's time is quadratic on Chinese and Japanese, so it reads a block at a time.
BLOCK = 4000
FEWEST_LETTERS = 4

CONTENT = regex.compile(r"[^\s\p{Z}\p{Cc}\p{Cf}]")
LETTER = regex.compile(r"[\p{L}\p{N}]")
DENSE_LETTER = regex.compile(r"[\p{Han}\p{Hangul}]")
ODD_SPACE = regex.compile(r"[^\S\n]")
LOWER_CASE_START = regex.compile(r"(?<=[.!?] +)\p{Ll}")
CLAUSE_END = regex.compile(
    r"""
    (?: [;；﹔؛\u037e፤，、﹐﹑､،՝፣᠂၊] | (?<!\d), | ,(?!\d) ) [\p{Pe}\p{Pf}]*
    | [\n\r\v\f\x85\u2028\u2029]
    | (?<=\p{Thai})\ (?=\p{Thai})  # Thai has no comma: a space ends the clause.
    """,
    regex.VERBOSE,
)


class Clause(NamedTuple):
    start: int
    end: int
    sentence: int


def has_content(text: str) -> bool:
    return CONTENT.search(text) is not None


def split_clauses(text: str, language: str = "en") -> list[Clause]:
    """The clauses in order. Each non-space character is in exactly one; a blank text has none."""
    if not has_content(text):
        return []
    clauses = []
    sentences = _join_scraps(text, [*_sentence_starts(text, language), len(text)], fewest=1)
    for sentence, (start, end) in enumerate(sentences):
        cuts = [start, *(match.end() for match in CLAUSE_END.finditer(text, start, end)), end]
        for piece in _join_scraps(text, cuts, FEWEST_LETTERS):
            clauses.append(_trimmed(text, *piece, sentence))
    return clauses


def halve(text: str, clause: Clause) -> list[Clause]:
    """Cuts a clause near its middle, at a space if there is one close by."""
    start, end, sentence = clause
    middle = (start + end) // 2
    space = text.find(" ", middle, middle + (end - start) // 4)
    cut = middle if space == -1 else space
    return [_trimmed(text, start, cut, sentence), _trimmed(text, cut, end, sentence)]


def _sentence_starts(text: str, language: str) -> Iterator[int]:
    # Each replacement keeps the length, so offsets hold. The splitter panics on some no-break
    # spaces, takes exponential time on numbers in square brackets, and would never end a
    # sentence for a writer who uses no capitals.
    safe = ODD_SPACE.sub(" ", text).replace("[", "(").replace("]", ")")
    safe = LOWER_CASE_START.sub(lambda match: match.group().upper()[0], safe)
    yield 0
    offset = 0
    while offset < len(safe):
        found = sentencex.get_sentence_boundaries(language, safe[offset : offset + BLOCK])
        starts = [offset + entry["start_index"] for entry in found if entry["start_index"] > 0]
        yield from starts
        # The block's last sentence may go on, so the next block starts with it.
        offset = starts[-1] if starts and offset + BLOCK < len(safe) else offset + BLOCK


def _join_scraps(text: str, cuts: list[int], fewest: int) -> list[tuple[int, int]]:
    """Drops the cuts that would leave a piece with fewer than `fewest` letters."""
    kept = [cuts[0]]
    letters = 0
    for start, end in pairwise(cuts):
        count = len(LETTER.findall(text, start, end)) + len(DENSE_LETTER.findall(text, start, end))
        if not count and not letters and len(kept) > 1:
            kept[-1] = end  # Bare punctuation belongs to what came before it.
        elif (letters := letters + count) >= fewest:
            kept.append(end)
            letters = 0
    return list(pairwise([*(kept[:-1] or kept), cuts[-1]]))


def _trimmed(text: str, start: int, end: int, sentence: int) -> Clause:
    piece = text[start:end]
    start += len(piece) - len(piece.lstrip())
    return Clause(start, start + len(piece.strip()), sentence)
