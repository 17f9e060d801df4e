"""Finds the train, validation and test splits, and draws validation when it is missing."""

import hashlib
import json
import logging
import os
import random
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from protositex.data.checking import Checked, read_checked
from protositex.data.documents import Columns, Document, rows_of
from protositex.data.formats import SPLIT_NAMES, data_files, format_of, split_of
from protositex.data.reading import Source
from protositex.data.seen import Seen
from protositex.data.segment import has_content
from protositex.data.spelling import count_labels
from protositex.errors import UserError

logger = logging.getLogger(__name__)

VALIDATION_SHARE = 0.15
MOST_DRAWN = 5000


@dataclass(frozen=True)
class Splits:
    train: list[Document]
    validation: list[Document]
    test: list[Document]

    def fingerprint(self) -> str:
        """A hash of the documents themselves, whatever format they were read from."""
        digest = hashlib.sha256()
        for split in (self.train, self.validation, self.test):
            digest.update(b"split")
            for document in split:
                spans = [(span.start, span.end, span.labels) for span in document.spans]
                fields = [str(document.id), document.text, document.labels, spans]
                digest.update(json.dumps(fields).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class _Rows:
    documents: list[Document]
    keys: np.ndarray

    def where(self, wanted: np.ndarray) -> _Rows:
        return _Rows(list(compress(self.documents, wanted.tolist())), self.keys[wanted])


def read_splits(
    data: Source,
    columns: Columns,
    seed: int,
    validation: Source | None = None,
    seen: Seen | None = None,
    known_labels: Collection[str] = (),
) -> Splits:
    """`seen` and `known_labels` are those of a model that training starts from."""
    sources = find_splits(data)
    if validation is not None:
        sources["validation"] = validation
    return make_splits(read_checked(sources, columns, known_labels), seed, seen)


def make_splits(checked: Checked, seed: int, seen: Seen | None = None) -> Splits:
    """The rows that a run uses, of those that were read."""
    given = {split: _Rows(own, checked.keys[split]) for split, own in checked.documents.items()}
    written = np.fromiter((has_content(one.text) for one in given["train"].documents), bool)
    if not written.any():
        raise UserError("every training text is blank. Check --text-column.")
    if blank := int((~written).sum()):
        logger.warning("Left out %s with no text.", rows_of(blank, "train"))
    train, held_out = given["train"].where(written), given.get("validation")
    elsewhere = [given["test"].keys] if "test" in given else []
    if held_out is None:
        drawn = _draw_again(train, seed, seen) if seen else draw_validation(train.documents, seed)
        train, held_out = train.where(~drawn), train.where(drawn)
    elif seen:
        elsewhere.append(seen["train"])
    validation = _new_texts(held_out, np.concatenate([train.keys, *elsewhere]))
    return Splits(
        train.documents,
        validation or held_out.documents or train.documents[:MOST_DRAWN],
        checked.documents.get("test", []),
    )


def find_splits(data: Source) -> dict[str, Source]:
    if not isinstance(data, str | os.PathLike) or not Path(data).is_dir():
        return {"train": data}
    folder = Path(data)
    entries = data_files(folder) + [path for path in folder.iterdir() if path.is_dir()]
    sources: dict[str, Source] = {}
    for split in SPLIT_NAMES:
        matches = [path for path in entries if split_of(path) == split]
        if len(matches) > 1:
            raise UserError(
                f"{folder} has two {split} splits, {matches[0].name} and {matches[1].name}. "
                f"Keep one, or move the files into a folder named {split}."
            )
        if matches:
            sources[split] = matches[0]
    if "train" not in sources:
        raise UserError(
            f"{folder} has no training split. Add train.jsonl (or .csv, .xlsx, .parquet, or a "
            "folder named train), or pass the file itself."
        )
    # A .json file beside the splits is usually a description of them.
    others = [path for path in data_files(folder) if format_of(path) != ".json"]
    if unused := [path.name for path in others if split_of(path) is None]:
        logger.warning(
            "Not named train, validation or test, and so not read: %s", ", ".join(unused)
        )
    return sources


def draw_validation(documents: list[Document], seed: int) -> np.ndarray:
    """Marks a share of each stratum, rounded down so that scarce labels stay in training."""
    counts = count_labels(documents)
    strata: dict[str, list[int]] = defaultdict(list)
    for index, document in enumerate(documents):
        strata[min(document.labels, key=counts.__getitem__, default="")].append(index)
    share = min(VALIDATION_SHARE, MOST_DRAWN / len(documents))
    generator = random.Random(seed)
    drawn = np.zeros(len(documents), bool)
    for members in strata.values():
        # Among thousands of labels, a stratum's part of `MOST_DRAWN` may be less than a row.
        count = int(share * len(members)) or int(VALIDATION_SHARE * len(members) >= 1)
        drawn[generator.sample(members, count)] = True
    logger.info("Drew %d of %d documents for validation.", drawn.sum(), len(documents))
    return drawn


def _draw_again(rows: _Rows, seed: int, seen: Seen) -> np.ndarray:
    """Each row that the earlier model had stays on its side, and only new rows are drawn from."""
    trained, judged = (np.isin(rows.keys, seen[split]) for split in ("train", "validation"))
    drawn, new = judged & ~trained, ~judged & ~trained
    if new.any():
        drawn[new] = draw_validation(rows.where(new).documents, seed)
    if not drawn.all() and 3 * drawn.sum() >= min(VALIDATION_SHARE * len(drawn), MOST_DRAWN):
        return np.asarray(drawn)
    logger.warning(
        "The model was trained on nearly all these rows, so validation scores will be too high. "
        "Pass a folder with a validation file of other texts."
    )
    return draw_validation(rows.documents, seed)


def _new_texts(validation: _Rows, elsewhere: np.ndarray) -> list[Document]:
    """The first row of each text that is in neither training nor test."""
    first = np.zeros(len(validation.keys), bool)
    first[np.unique(validation.keys, return_index=True)[1]] = True
    kept = validation.where(first & ~np.isin(validation.keys, elsewhere)).documents
    if not kept:
        logger.warning(
            "No validation text is new to training and test, so scores will be too high. "
            "Add more documents, or a validation file of other texts."
        )
    elif shared := len(validation.keys) - len(kept):
        logger.warning(
            "Left out %s whose text is repeated, or also in training or test.",
            rows_of(shared, "validation"),
        )
    return kept
