"""Finds the words of a text, in any script."""

from collections.abc import Iterator

import regex

# The scripts in which no spaces part the words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
RUN = regex.compile(rf"(?P<unspaced>[\w&&{UNSPACED}]+)|[\w--{UNSPACED}]+", regex.V1)


def word_bounds(text: str, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int]]:
    """Where each word of `text[start:end]` is. ICU's dictionaries divide the unspaced scripts."""
    for run in RUN.finditer(text, start, end):
        if not run["unspaced"]:
            yield run.span()
            continue
        # Imported on use: its dictionaries are large, and most texts never need them.
        from icu4py.breakers import WordBreaker

        at = run.start()
        for word in WordBreaker(run[0], "und"):
            yield at, at + len(word)
            at += len(word)
