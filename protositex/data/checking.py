"""Reads the splits and checks them, as every run does before it loads a model."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from protositex.data.documents import Columns, Document, listed, name_key, rows_of
from protositex.data.limits import check_label_count
from protositex.data.reading import Source, read_documents
from protositex.data.seen import text_keys
from protositex.data.spelling import count_labels, likely_meant
from protositex.errors import UserError

logger = logging.getLogger(__name__)

# A label with fewer training rows is rare.
ENOUGH_DOCUMENTS = 10
MOST_COMPARED = 50
MOST_NAMED = 5
ODD_SHARE = 0.02
NO_VALUE = {"nan", "null", "n/a", "-", "?"}
JOINERS = re.compile(r"[\s/+&]+")
BLANK = text_keys([""])[0]


@dataclass(frozen=True)
class Checked:
    """Each is by split."""

    documents: dict[str, list[Document]]
    keys: dict[str, np.ndarray]
    """The `text_keys` of the documents."""
    label_counts: dict[str, Counter[str]]


def read_checked(
    sources: Mapping[str, Source], columns: Columns, known_labels: Collection[str] = ()
) -> Checked:
    """Raises what stops a run, for all splits at once, and logs what only deserves a look."""
    checked, known, faults = Checked({}, {}, {}), list(known_labels), []
    for split in sorted(sources, key=["train", "validation", "test"].index):
        try:
            documents = read_documents(sources[split], columns, known)
        except UserError as error:
            faults.append(str(error))
            if split == "test" and len(faults) == 1 and "--label-column" in faults[0]:
                faults.append("If the test file has no labels, move it out of the folder.")
            continue
        checked.documents[split] = documents
        checked.keys[split] = text_keys(document.text for document in documents)
        checked.label_counts[split] = count_labels(documents)
        known += checked.label_counts[split]
    if faults:
        raise UserError("\n".join(dict.fromkeys(faults)))
    train, validation = checked.label_counts["train"], checked.label_counts.get("validation")
    check_label_count(len(train))
    if train and validation and train.keys().isdisjoint(validation):
        raise UserError(
            f"validation has labels such as {min(validation)!r}, and training has others, such as "
            f"{min(train)!r}. Spell them alike."
        )
    for warning in (*_about_labels(checked), *_about_copies(checked)):
        logger.warning("%s", warning)
    return checked


def choose_labels(task: str | None, train: Sequence[Document]) -> tuple[list[str], bool]:
    """The labels, and whether a document may have any number of them."""
    labels = sorted(count_labels(train))
    odd = next((document for document in train if len(document.labels) != 1), None)
    if not labels:
        raise UserError("no training row has a label. Check --label-column.")
    if task == "single-label" and odd:
        raise UserError(
            f"training document {odd.id!r} has {len(odd.labels)} labels, and a single-label task "
            "needs exactly one. Correct it, or pass --task multi-label."
        )
    if len(labels) == 1 and not odd:
        raise UserError(f"every training row has the label {labels[0]!r}. Add rows without it.")
    return labels, task == "multi-label" or odd is not None


def _about_labels(checked: Checked) -> Iterator[str]:
    train, counts = checked.documents["train"], checked.label_counts["train"]
    rare = sorted((x for x in counts if counts[x] < ENOUGH_DOCUMENTS), key=counts.__getitem__)
    if rare:
        yield f"Rare, with under {ENOUGH_DOCUMENTS} training rows: {listed(rare)}."
    unseen = sorted({x for own in checked.label_counts.values() for x in own if x not in counts})
    if unseen:
        yield f"Never in training, so never predicted and always a miss: {listed(unseen)}."
    if slips := list(_slips([*unseen, *rare][:MOST_COMPARED], counts))[:MOST_NAMED]:
        yield f"Perhaps misspelt: {', '.join(slips)}."
    if fillers := [label for label in counts if name_key(label) in NO_VALUE]:
        yield f"Read as labels: {listed(fillers)}. Empty these cells if they stand for no value."
    parts = {label: JOINERS.split(label) for label in counts}
    if joined := [x for x in counts if len(parts[x]) > 1 and all(p in counts for p in parts[x])]:
        yield f"Perhaps several labels each: {listed(joined, MOST_NAMED)}. See --label-separator."
    sets = Counter(document.labels for document in train)
    for labels, rows in sets.most_common(MOST_COMPARED):
        if rows > 1 and len(labels) > 1 and all(counts[label] == rows for label in labels):
            yield (
                f"{listed(labels)} occur only together. If they are one label, pass "
                "--label-separator none, or name the separator."
            )
            break
    odd = sum(rows for labels, rows in sets.items() if len(labels) != 1)
    if 0 < odd <= ODD_SHARE * len(train):
        first = next(document for document in train if len(document.labels) != 1)
        yield (
            f"All but {rows_of(odd, 'train')} (such as id {first.id!r}) have exactly one label. "
            "The exceptions make the task multi-label."
        )


def _slips(labels: Sequence[str], counts: Counter[str]) -> Iterator[str]:
    for label in labels:
        commoner = [other for other in counts if counts[other] > 2 * counts[label]]
        if near := likely_meant(label, commoner):
            yield f"{label!r} for {near!r}"


def _about_copies(checked: Checked) -> Iterator[str]:
    distinct = {}
    for split, documents in checked.documents.items():
        keys = checked.keys[split]
        distinct[split], first, group = np.unique(keys, return_index=True, return_inverse=True)
        originals = first[group]
        copies = np.flatnonzero((originals != np.arange(len(keys))) & (keys != BLANK))
        if len(copies):
            pairs = ((documents[originals[row]], documents[row]) for row in copies)
            differing = [pair for pair in pairs if pair[0].labels != pair[1].labels]
            one, other = (differing or [(documents[originals[copies[0]]], documents[copies[0]])])[0]
            yield (
                f"Duplicates of an earlier text: {rows_of(len(copies), split)}, {len(differing):,} "
                f"with other labels (such as ids {one.id!r} and {other.id!r})."
            )
        ids = np.fromiter((hash(document.id) for document in documents), np.int64, len(documents))
        ids.sort()
        if repeats := int((ids[1:] == ids[:-1]).sum()):
            yield f"With the id of an earlier row: {rows_of(repeats, split)}. See --id-column."
    for earlier, later in combinations(checked.documents, 2):
        keys = checked.keys[later]
        shared = np.flatnonzero(np.isin(keys, distinct[earlier]) & (keys != BLANK))
        if len(shared):
            example = checked.documents[later][shared[0]].id
            harm = " Test scores will be too high." * ((earlier, later) == ("train", "test"))
            rows = rows_of(len(shared), later)
            yield f"Also in {earlier}: {rows} (such as id {example!r}).{harm}"
