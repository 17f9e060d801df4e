"""Cuts texts into sentences and clauses.

Everything here chooses places to cut, and the pieces are slices of the text as given. So no
character can be lost or moved, whatever the sentence splitter makes of it. Many texts are cut at
once, joined by line breaks, because a search of each would take longer than a GPU takes to read it.
"""

import re
import sys
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise, repeat
from typing import NamedTuple

import numpy as np
import regex
import sentencex

# The splitter's time is quadratic on Chinese and Japanese, so it reads a block at a time.
BLOCK = 4000
FEWEST_LETTERS = 4

CONTENT = regex.compile(r"[^\s\p{Z}\p{Cc}\p{Cf}]")
LETTERS = regex.compile(r"[\p{L}\p{N}]+")
DENSE_LETTERS = regex.compile(r"[\p{Han}\p{Hangul}]+")
ODD_SPACE = re.compile(r"[\t\v\f\r\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")
LOWER_CASE_START = regex.compile(r"[.!?] +\K\p{Ll}")
# Separate searches are quicker than one with branches.
CLAUSE_ENDS = [
    regex.compile(r"[,;；﹔؛\u037e፤，、﹐﹑､،՝፣᠂၊](?<!\d,(?=\d))[\p{Pe}\p{Pf}]*"),
    regex.compile(r"[\n\r\v\f\x85\u2028\u2029]"),
]
# Thai has no comma: a space ends the clause. One also comes before the sign that repeats a word.
THAI_SPACE = regex.compile(r"\p{Thai} (?=\p{Thai})")
THAI_SPACE_BEFORE_WORD = regex.compile(r"\p{Thai} (?=\p{Thai})(?![ๆฯ])")
GRAPHEME = regex.compile(r"\X")


class Clause(NamedTuple):
    start: int
    end: int
    sentence: int


def has_content(text: str) -> bool:
    return CONTENT.search(text) is not None


def count_letters(text: str) -> int:
    """Digits are letters too, and a Chinese or Korean letter counts twice."""
    return int(_letters_before(text)[-1])


def split_clauses(text: str, language: str = "en") -> list[Clause]:
    """The clauses in order. Each non-space character is in exactly one; a blank text has none."""
    return split_texts([text], language)[0]


def split_texts(
    texts: Sequence[str], language: str, whole_marks: bool = True
) -> list[list[Clause]]:
    """`split_clauses` of each text. With `whole_marks`, a mark stays with what it follows."""
    written = [has_content(text) for text in texts]
    kept = [text for text, wanted in zip(texts, written, strict=True) if wanted]
    clauses = iter(_split_written(kept, language, whole_marks) if kept else [])
    return [next(clauses) if wanted else [] for wanted in written]


def halve(text: str, clause: Clause, whole_marks: bool = True) -> list[Clause]:
    """Cuts a clause near its middle, at a space if there is one close by."""
    start, end, sentence = clause
    middle = (start + end) // 2
    reach = middle + (end - start) // 4
    if (cut := text.find(" ", middle, reach)) == -1:
        last = GRAPHEME.match(text, middle - 1, reach)
        cut = last.end() if last and whole_marks else middle
    starts, ends = _trimmed(text, [start, cut, end])
    return list(map(Clause, starts.tolist(), ends.tolist(), repeat(sentence)))


def _split_written(texts: list[str], language: str, whole_marks: bool) -> list[list[Clause]]:
    # Each list of bounds holds where its pieces start in `joined`, and then where the last ends.
    joined = "\n".join(texts) + "\n"
    documents = [0, *accumulate(len(text) + 1 for text in texts)]
    letters = _letters_before(joined)
    sentences = _divided(documents, _sentence_starts(joined, documents, language), letters, 1)
    patterns = [*CLAUSE_ENDS, THAI_SPACE_BEFORE_WORD if whole_marks else THAI_SPACE]
    cuts = [match.end() for pattern in patterns for match in pattern.finditer(joined)]
    bounds = _divided(sentences, cuts, letters, FEWEST_LETTERS)

    starts, ends = _trimmed(joined, bounds)
    firsts = np.searchsorted(bounds, documents)
    counts = np.diff(firsts)
    origins = np.repeat(documents[:-1], counts)
    numbers = np.searchsorted(sentences, starts, "right")
    columns = starts - origins, ends - origins, numbers - np.repeat(numbers[firsts[:-1]], counts)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    clauses = list(map(tuple.__new__, repeat(Clause), rows))
    return [clauses[first:last] for first, last in pairwise(firsts.tolist())]


def _sentence_starts(joined: str, documents: list[int], language: str) -> list[int]:
    # Each replacement keeps the length, so offsets hold. The splitter panics on some no-break
    # spaces, takes exponential time on numbers in square brackets, and would never end a
    # sentence for a writer who uses no capitals.
    safe = ODD_SPACE.sub(" ", joined).replace("[", "(").replace("]", ")")
    safe = LOWER_CASE_START.sub(lambda match: match.group().upper()[0], safe)
    starts: list[int] = []
    for offset, following in pairwise(documents):
        end = following - 1
        while offset < end:
            stop = offset + BLOCK if offset + BLOCK < end else end
            for entry in sentencex.get_sentence_boundaries(language, safe[offset:stop]):
                if entry["start_index"]:
                    starts.append(offset + entry["start_index"])
            # The block's last sentence may go on, so the next block starts with it.
            offset = starts[-1] if stop < end and starts and starts[-1] > offset else stop
    return starts


def _divided(bounds: list[int], cuts: list[int], letters: np.ndarray, fewest: int) -> list[int]:
    """`bounds`, and those of the `cuts` that leave no piece with fewer than `fewest` letters."""
    fixed = set(bounds)
    places = sorted(fixed.union(cuts))
    kept: list[int] = []
    held = fewest
    for place, count in zip(places, [*np.diff(letters[places]).tolist(), 0], strict=True):
        if place in fixed:
            if held < fewest and kept[-1] not in fixed:
                kept.pop()
        elif held < fewest or not count:  # Bare punctuation belongs to what came before it.
            held += count
            continue
        kept.append(place)
        held = count
    return kept


def _letters_before(text: str) -> np.ndarray:
    """For each offset, `count_letters` of what comes before it."""
    codes = np.frombuffer(f" {text}".encode("utf-32-le", "surrogatepass"), "<u4")
    return np.cumsum(_letter_weights().take(codes), dtype=np.int32)


@cache
def _letter_weights() -> np.ndarray:
    every = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "replace")
    weights = np.zeros(len(every), np.uint8)
    for pattern in (LETTERS, DENSE_LETTERS):
        for run in pattern.finditer(every):
            weights[run.start() : run.end()] += 1
    return weights


def _trimmed(text: str, bounds: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The starts and the ends of the pieces between `bounds`, without the spaces around them."""
    tails = [text[start:end].lstrip() for start, end in pairwise(bounds)]
    starts = np.array(bounds[1:]) - np.fromiter(map(len, tails), int)
    return starts, starts + np.fromiter(map(len, map(str.rstrip, tails)), int)
