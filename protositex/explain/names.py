"""Readable names for prototypes."""

from collections.abc import Sequence

import numpy as np
import regex
from sklearn.feature_extraction.text import TfidfVectorizer

WORDS_IN_NAME = 3
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
SPACED_WORD = regex.compile(rf"[[\p{{L}}\p{{M}}]--{UNSPACED}]{{2,}}", regex.V1)
# Where spaces do not part words, pairs of characters stand in for them.
PAIR = regex.compile(rf"(?:[{UNSPACED}&&\p{{L}}]\p{{M}}*+){{2}}", regex.V1)


def distinctive_names(clauses_by_prototype: Sequence[Sequence[str]]) -> list[str]:
    """Names each prototype by the words that are common in its clauses and rare in others'."""
    vectoriser = TfidfVectorizer(stop_words="english", tokenizer=_words, token_pattern=None)
    words_of = vectoriser.build_analyzer()
    texts = [" ".join(clauses) for clauses in clauses_by_prototype]
    if not any(words_of(text) for text in texts):
        return [clauses[0] if clauses else "" for clauses in clauses_by_prototype]
    weights = vectoriser.fit_transform(texts)
    vocabulary = vectoriser.get_feature_names_out()
    names = []
    for row, clauses in zip(weights, clauses_by_prototype, strict=True):
        strongest = row.indices[np.argsort(-row.data, kind="stable")[:WORDS_IN_NAME]]
        names.append(", ".join(vocabulary[strongest]) or next(iter(clauses), ""))
    return names


def _words(text: str) -> list[str]:
    return [*SPACED_WORD.findall(text), *PAIR.findall(text, overlapped=True)]
