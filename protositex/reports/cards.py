"""The gallery of a model's prototypes, as far as the model alone can tell. It needs no PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from safetensors import numpy as arrays

from protositex.description import HEAD, read_description, read_prototypes
from protositex.explain.privacy import is_shareable, shareable_id
from protositex.explain.prototypes import Exemplar, Prototype
from protositex.reports.page import colours_of, render

DUPLICATE_COSINE = 0.95
ROWS_AT_ONCE = 1024

FlagKind = Literal["stock phrase", "weak", "near-duplicate"]


@dataclass(frozen=True)
class Flag:
    kind: FlagKind
    reason: str
    quote: str | None = None
    other: Card | None = None


@dataclass(eq=False)
class Card:
    anchor: str
    prototype: Prototype
    exemplars: list[Exemplar]
    vector: np.ndarray
    flags: list[Flag] = field(default_factory=list)
    # The labels that it decided, where the model has been run on data.
    in_training: int = 0
    in_validation: int = 0
    right: int = 0
    serves: list[str] = field(default_factory=list)
    """For a shared prototype, the labels that it decided most often."""


def make_cards(prototypes: Sequence[Prototype], slots: np.ndarray) -> list[Card]:
    """`slots` holds the head's prototype vectors, in use or not."""
    vectors = slots.reshape(-1, slots.shape[-1])[[prototype.row for prototype in prototypes]]
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    cards = [
        Card(f"prototype-{number}", prototype, shareable_exemplars(prototype.exemplars), vector)
        for number, (prototype, vector) in enumerate(zip(prototypes, vectors, strict=True))
    ]
    # An added prototype scores in another space, so its vector here proves nothing.
    _flag_duplicates([card for card in cards if not card.prototype.added])
    return cards


def _flag_duplicates(cards: Sequence[Card]) -> None:
    """Each is compared with those before it, so that of two alike only the second is flagged."""
    vectors = np.array([card.vector for card in cards])
    for start in range(0, len(cards), ROWS_AT_ONCE):
        end = start + ROWS_AT_ONCE
        cosines = np.tril(vectors[start:end] @ vectors[:end].T, start - 1)
        for card, row in zip(cards[start:end], cosines, strict=True):
            if row.max() >= DUPLICATE_COSINE:
                reason = f"Its cosine is {row.max():.3f} with"
                card.flags.append(Flag("near-duplicate", reason, other=cards[row.argmax()]))


def shareable_exemplars(exemplars: Sequence[Exemplar]) -> list[Exemplar]:
    return [
        Exemplar(shareable_id(one.id, one.text), one.start, one.end, one.text)
        for one in exemplars
        if is_shareable(one.text)
    ]


def by_label(cards: Sequence[Card]) -> dict[str | None, list[Card]]:
    groups: dict[str | None, list[Card]] = {}
    for card in cards:
        groups.setdefault(card.prototype.label, []).append(card)
    return groups


def by_flag(cards: Sequence[Card]) -> dict[str, list[tuple[Card, Flag]]]:
    """The gravest kind first, and within a kind the prototypes that are used most."""
    most_used = sorted(cards, key=lambda card: -card.in_training)
    found = {
        kind: [(card, flag) for card in most_used for flag in card.flags if flag.kind == kind]
        for kind in get_args(FlagKind)
    }
    return {kind: flagged for kind, flagged in found.items() if flagged}


def gallery_page(folder: Path) -> str:
    labels = read_description(folder)["spec"]["labels"]
    cards = make_cards(read_prototypes(folder), arrays.load_file(folder / HEAD)["prototypes"])
    return render(
        "prototypes.html",
        "gallery",
        cards=cards,
        groups=by_label(cards),
        colours=colours_of(labels),
        measured=False,
    )
