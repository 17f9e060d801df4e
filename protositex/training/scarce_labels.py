"""Help for labels with so few documents that training alone would hardly notice them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from protositex.data.checking import ENOUGH_DOCUMENTS
from protositex.data.documents import Document
from protositex.data.spelling import count_labels
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NearestHead
from protositex.pair.wording import readable

HEAVIEST_LABEL = 20


def find_scarce_labels(documents: Sequence[Document]) -> list[str]:
    counts = count_labels(documents)
    return sorted(label for label, count in counts.items() if count < ENOUGH_DOCUMENTS)


def label_names(labels: Sequence[str]) -> list[Document]:
    """Each label as a text, such as "food drinks" for `food_drinks`."""
    return [Document(label, readable(label)) for label in labels]


@torch.no_grad()
def aim_prototypes(
    head: NearestHead, sample: Encoded, named: Tensor, labels: Sequence[str], scarce: Sequence[str]
) -> None:
    """Points each scarce label's first prototype at its name and at its documents' clauses.

    From a random start, a few documents are fitted just as well by any clause of each.
    """
    rows_of_label = defaultdict(list)
    for row, (example, own) in enumerate(sample.places):
        located = {label for names in example.clause_labels for label in names}
        for label in {*example.clause_labels[own], *(set(example.labels) - located)}:
            rows_of_label[label].append(row)
    clauses = functional.normalize(head.standardised(sample.vectors), dim=-1)
    for column, label in enumerate(labels):
        if label in scarce:
            own_clauses = functional.normalize(clauses[rows_of_label[label]].sum(0), dim=0)
            direction = head.projection.weight @ (own_clauses + named[column])
            head.replace_group(column, direction[None])


def weigh_by_rarity(shares: np.ndarray, multi_label: bool, balance: float) -> np.ndarray:
    """Macro-F1 counts every label alike, and a plain loss counts each by its documents."""
    rarity = ((1 - shares) / shares).clip(min=1) if multi_label else shares.max() / shares
    weights: np.ndarray = np.minimum(rarity**balance, HEAVIEST_LABEL)
    return weights if multi_label else weights / (weights @ shares)


def boost_scarce(
    gold: np.ndarray, targets: np.ndarray, counts: np.ndarray, exclusive: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Targets and weights under which a scarce label's documents count in full, and for more."""
    scarce = gold & (counts < ENOUGH_DOCUMENTS)
    trusted = scarce.any(1, keepdims=True) if exclusive else scarce
    return np.where(trusted, gold, targets), np.where(scarce, ENOUGH_DOCUMENTS / counts.clip(1), 1)
