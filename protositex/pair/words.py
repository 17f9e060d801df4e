"""Finds the whole word of which each token is a part."""

import math
from collections.abc import Iterator, Sequence

from protositex.data.words import word_bounds

Bounds = tuple[int, int]

NO_WORD = (-1, -1)


def _words(text: str) -> list[Bounds]:
    """An apostrophe does not end a word: "t" alone would say nothing of "haven't"."""
    found: list[Bounds] = []
    for start, end in word_bounds(text):
        if found and text[found[-1][1] : start] in ("'", "’"):
            start = found.pop()[0]
        found.append((start, end))
    return found


def words_of_tokens(text: str, offsets: Sequence[Bounds]) -> list[Bounds]:
    """Words that share a token count as one. `offsets` count the leading space."""
    found = _words(text)
    spans: list[list[int]] = []
    of_token: list[list[int] | None] = []
    at = 0
    for start, end in offsets:
        while at < len(found) and found[at][1] < start:
            at += 1
        if at == len(found) or found[at][0] >= end - 1:
            of_token.append(None)
            continue
        if not spans or spans[-1][1] <= found[at][0]:
            spans.append(list(found[at]))
        while at + 1 < len(found) and found[at + 1][0] < end - 1:
            at += 1
        spans[-1][1] = found[at][1]
        of_token.append(spans[-1])
    return [(span[0], span[1]) if span else NO_WORD for span in of_token]


def window_cuts(words: list[Bounds], room: int) -> Iterator[int]:
    """Where windows of about equal length begin, between words if it can be; and the end."""
    start = 0
    yield start
    while (left := len(words) - start) > room:
        end = start + math.ceil(left / math.ceil(left / room))
        between = (at for at in range(end, start, -1) if words[at] != words[at - 1])
        start = end if words[end] == NO_WORD else next(between, end)
        yield start
    yield len(words)
