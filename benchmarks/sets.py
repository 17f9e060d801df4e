"""Finds a set by its name, and makes from it what a run trains on."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.published import read_imdb, read_roast, read_tweeteval
from protositex.data.documents import Columns, Document
from protositex.data.splits import Splits, read_splits
from protositex.errors import UserError

HOTELS = "ROAST-ABSA/ROAST_Data/English/hotels/quads"
PUBLISHED: dict[str, tuple[str, Callable[[Path], Splits]]] = {
    "roast-hotels": (HOTELS, partial(read_roast, polarity=False)),
    "roast-hotels-sentiment": (HOTELS, partial(read_roast, polarity=True)),
    "tweeteval-emotion": ("tweeteval/datasets/emotion", read_tweeteval),
    "imdb": ("aclImdb", read_imdb),
}


def read_set(data: Path, name: str) -> Splits:
    """From the folder of splits `data/name`, or else from the authors' own files in `data`."""
    if (data / name).is_dir():
        return read_splits(data / name, Columns(), seed=0)
    if name not in PUBLISHED or not (data / PUBLISHED[name][0]).is_dir():
        other = f", or its authors' in {data / PUBLISHED[name][0]}" if name in PUBLISHED else ""
        raise UserError(
            f"there is no set {name!r}. Put its train, validation and test files in "
            f"{data / name}{other}."
        )
    folder, reader = PUBLISHED[name]
    splits = reader(data / folder)
    # The same checks as for a folder, which drop validation texts that are also in training.
    return replace(read_splits(splits.train, Columns(), 0, splits.validation), test=splits.test)


def held_out(splits: Splits, split: str, name: str) -> list[Document]:
    if split == "test" and not splits.test:
        raise UserError(f"the set {name!r} has no test split. Add one, or leave --test out.")
    return splits.test if split == "test" else splits.validation


def shuffled_subset(documents: Sequence[Document], most: int | None) -> list[Document]:
    """The same for every seed and recipe. Many sets are grouped by label, so never the first."""
    if most is None or most >= len(documents):
        return list(documents)
    return random.Random(0).sample(documents, most)


def without_spans(documents: Sequence[Document]) -> list[Document]:
    return [replace(document, spans=()) for document in documents]


def coarse(documents: Sequence[Document]) -> list[Document]:
    """Each label is cut at its first underscore: `alarm_query` becomes `alarm`."""
    return [
        Document(one.id, one.text, tuple(sorted({label.split("_")[0] for label in one.labels})))
        for one in documents
    ]
