"""Finds the train, validation and test splits, and draws validation when it is missing."""

import hashlib
import json
import logging
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from protositex.data.documents import Columns, Document
from protositex.data.formats import SPLIT_NAMES, data_files, split_of
from protositex.data.reading import Source, read_documents
from protositex.data.seen import Seen, text_keys
from protositex.data.segment import has_content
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


def read_splits(
    data: Source,
    columns: Columns,
    seed: int,
    validation: Source | None = None,
    seen: Seen | None = None,
) -> Splits:
    """`seen` is that of a model that training starts from."""
    sources = find_splits(data)
    if validation is not None:
        sources["validation"] = validation
    found = {name: read_documents(source, columns) for name, source in sources.items()}
    train = [document for document in found["train"] if has_content(document.text)]
    if not train:
        raise UserError("every training text is blank. Check --text-column.")
    if blank := len(found["train"]) - len(train):
        logger.warning("Left out %d training rows that have no text.", blank)
    held_out = found.get("validation")
    if held_out is None:
        train, held_out = _draw_again(train, seed, seen) if seen else draw_validation(train, seed)
        seen = None
    splits = Splits(train, _unseen_in_training(held_out, train, seen), found.get("test", []))
    _check_held_out_labels(splits)
    return splits


def _check_held_out_labels(splits: Splits) -> None:
    train, validation, test = (
        {label for document in split for label in document.labels}
        for split in vars(splits).values()
    )
    if train and validation and not train & validation:
        raise UserError(
            f"validation has labels such as {min(validation)!r}, and training has others, such as "
            f"{min(train)!r}. Spell them alike."
        )
    if unseen := sorted((validation | test) - train):
        logger.warning("Never in training, and so never predicted: %s", ", ".join(unseen))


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
            f"{folder} has no training split. Add train.jsonl (or .csv, .tsv, .parquet, or a "
            "folder named train), or pass the file itself."
        )
    if unused := [path.name for path in data_files(folder) if split_of(path) is None]:
        logger.warning(
            "Not named train, validation or test, and so not read: %s", ", ".join(unused)
        )
    return sources


def draw_validation(documents: list[Document], seed: int) -> tuple[list[Document], list[Document]]:
    """Holds out a share of each stratum, rounded down so that scarce labels stay in training."""
    counts = Counter(label for document in documents for label in document.labels)
    strata: dict[str, list[int]] = defaultdict(list)
    for index, document in enumerate(documents):
        strata[min(document.labels, key=counts.__getitem__, default="")].append(index)
    share = min(VALIDATION_SHARE, MOST_DRAWN / len(documents))
    generator = random.Random(seed)
    drawn: set[int] = set()
    for members in strata.values():
        drawn.update(generator.sample(members, int(share * len(members))))
    logger.info("Drew %d of %d documents for validation.", len(drawn), len(documents))
    return (
        [document for index, document in enumerate(documents) if index not in drawn],
        [documents[index] for index in sorted(drawn)],
    )


def _draw_again(
    documents: list[Document], seed: int, seen: Seen
) -> tuple[list[Document], list[Document]]:
    """Each row that the earlier model had stays on its side, and only new rows are drawn from."""
    trained, judged = (_among(documents, seen[split]) for split in ("train", "validation"))
    new = list(compress(documents, ~trained & ~judged))
    train, held_out = draw_validation(new, seed) if new else ([], [])
    train += compress(documents, trained)
    held_out += compress(documents, judged & ~trained)
    if train and 3 * len(held_out) >= min(VALIDATION_SHARE * len(documents), MOST_DRAWN):
        return train, held_out
    logger.warning(
        "The model was trained on nearly all these rows, so validation scores will "
        "be too high. Pass a folder with a validation file of other texts."
    )
    return draw_validation(documents, seed)


def _among(documents: list[Document], keys: np.ndarray) -> np.ndarray:
    return np.isin(text_keys(document.text for document in documents), keys)


def _unseen_in_training(
    validation: list[Document], train: list[Document], seen: Seen | None
) -> list[Document]:
    texts = {document.text for document in train}
    unseen = [document for document in validation if document.text not in texts]
    if seen:
        unseen = list(compress(unseen, ~_among(unseen, seen["train"])))
    if not unseen:
        logger.warning(
            "No validation text is new to training, so validation scores will be too high. "
            "Add more documents, or a validation file of other texts."
        )
        return validation or train[:MOST_DRAWN]
    if shared := len(validation) - len(unseen):
        logger.warning("Left out %d validation rows whose text is also in training.", shared)
    return unseen
