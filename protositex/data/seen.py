"""Short hashes of texts, by which a model knows the rows that it was trained on."""

import hashlib
from collections.abc import Iterable

import numpy as np

# The sorted keys of a model's `train` and `validation` documents.
Seen = dict[str, np.ndarray]


def plain(text: str) -> str:
    """The text as it is compared: without case, and with single spaces."""
    return " ".join(text.casefold().split())


def text_keys(texts: Iterable[str]) -> np.ndarray:
    """A 64-bit key for each text, which ignores case and spacing."""
    digests = (hashlib.blake2b(plain(text).encode(), digest_size=8).digest() for text in texts)
    return np.fromiter(digests, "S8").view("<i8")
