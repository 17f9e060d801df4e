"""Readable names for prototypes."""

from collections.abc import Sequence

import numpy as np
import regex

from protositex.data.words import word_bounds

WORDS_IN_NAME = 3
LETTERS = regex.compile(r"[\p{L}\p{M}]{2,}")
# Of Chinese and Japanese, Thai, and Arabic. scikit-learn has those of English.
STOP_WORDS = (
    "但是 可是 不过 而且 因为 所以 如果 虽然 然后 还是 还有 就是 也是 都是 这个 那个 这里 一个 "
    "我们 你们 他们 非常 比较 特别 真的 有点 已经 可以 什么 です ます でした とても しかし から",
    "และ แต่ หรือ ที่ ของ ใน กับ จาก ให้ ได้ มี เป็น คือ จะ ก็ ว่า นี้ นั้น มา ไป แล้ว เลย มาก "
    "ไม่ ยัง อยู่ การ ความ เรา ผม ฉัน ครับ ค่ะ คะ นะ",
    "في من على إلى الى عن مع لكن ولكن أن ان إن أو او لا لم لن ما هذا هذه ذلك التي الذي كان كانت "
    "وكان وكانت هو هي أنا نحن كل قد ثم جدا جداً جدًا أيضا",
)


def distinctive_names(clauses_by_prototype: Sequence[Sequence[str]]) -> list[str]:
    """Names each prototype by the words that are common in its clauses and rare in others'."""
    # Imported on use: it takes a second, which the first training step need not wait for.
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer

    stop_words = ENGLISH_STOP_WORDS.union(*map(str.split, STOP_WORDS))

    def words_of(text: str) -> list[str]:
        return [word for word in _words(text.lower()) if word not in stop_words]

    vectoriser = TfidfVectorizer(analyzer=words_of)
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
    return [word for bounds in word_bounds(text) for word in LETTERS.findall(text, *bounds)]
