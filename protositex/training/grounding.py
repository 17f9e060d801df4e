"""Grounds a head's prototypes in exemplars: real training clauses that may be shown."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from protositex.editing.record import Removed
from protositex.explain.names import distinctive_names
from protositex.explain.privacy import is_shareable, shareable_id
from protositex.explain.prototypes import Exemplar, Prototype, clause_key
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NearestHead
from protositex.model.prototype_head import PrototypeHead
from protositex.model.spec import ModelSpec
from protositex.training.seeding import clause_text, distinct_texts, evidence_by_label

CLAUSES_IN_NAME = 20
# A clause that is, word for word, this much of a label's evidence is a stock phrase.
STOCK_SHARE = 0.1
STOCK_DOCUMENTS = 5
# As an exemplar, evidence that is wholly in doubt ranks as if its cosine were this much lower.
DOUBT_COST = 0.1

# By prototype, as a row of all slots: the sample's clauses that are nearest to it, the best first.
Members = dict[int, list[int]]


@torch.no_grad()
def ground_prototypes(
    head: PrototypeHead, spec: ModelSpec, sample: Encoded, count: int, removed: Removed
) -> Members:
    """The first `count` members of a prototype are its exemplars. One with none is dropped."""
    units, device = head.unit_vectors(sample.vectors).cpu(), sample.vectors.device
    found = evidence_by_label(head, sample, spec.labels) if isinstance(head, NearestHead) else []
    # What follows is many small steps, each of which would wait for a GPU.
    head.cpu()
    slots = head.active.shape[1]
    members: Members = {}
    if isinstance(head, NearestHead):
        # Clauses that are read together share their scores, so a rival's says nothing.
        cost = DOUBT_COST if spec.multi_label and spec.segmenting.context == "clause" else 0
        for group, evidence in enumerate(found):
            candidates = _candidates(sample, evidence, removed)
            stock = _stock_phrases(sample, evidence, candidates)[: slots // 2]
            handicaps = {row: cost * evidence[row] for row in candidates}
            own = _become_exemplars(head, group, units, handicaps, stock, count)
            members.update(enumerate(own, group * slots))
    else:
        # Its scores come from attention and not from similarity, so its prototypes stay put.
        candidates = _candidates(sample, range(len(units)), removed)
        members = _nearest_members(head, 0, units, dict.fromkeys(candidates, 0)) or {0: []}
        head.active[0] = False
        head.active[0, list(members)] = True
    head.to(device)
    return members


@torch.no_grad()
def record_exemplars(
    head: PrototypeHead, labels: Sequence[str], sample: Encoded, members: Members, count: int
) -> list[Prototype]:
    """Names the prototypes, and leaves the head what edits will need of their exemplars."""
    texts = [
        [clause_text(sample, row) for row in rows[:CLAUSES_IN_NAME]] for rows in members.values()
    ]
    prototypes, chosen = [], []
    for (place, rows), name in zip(members.items(), distinctive_names(texts), strict=True):
        group, slot = divmod(place, head.active.shape[1])
        label = labels[group] if isinstance(head, NearestHead) else None
        prototype_id = f"{label or 'shared'}/{slot + 1}"
        exemplars = [_exemplar(sample, row) for row in rows[:count]]
        prototypes.append(Prototype(prototype_id, label, place, name or prototype_id, exemplars))
        chosen += rows[:count]
    documents = [clause_key(sample.places[row][0].text) for row in chosen]
    head.keep_exemplars(prototypes, head.unit_vectors(sample.vectors[chosen]), documents)
    return prototypes


def _candidates(sample: Encoded, rows: Iterable[int], removed: Removed) -> list[int]:
    """Exemplars travel with the model, so none may hold contact details."""

    def allowed(row: int) -> bool:
        example, own = sample.places[row]
        if removed.keys and removed.covers(
            example.id, clause_key(example.text), clause_text(sample, row)
        ):
            return False
        return is_shareable(example.text, example.starts[own], example.ends[own])

    return distinct_texts(sample, [row for row in rows if allowed(row)])


def _stock_phrases(sample: Encoded, evidence: Collection[int], candidates: list[int]) -> list[int]:
    """The commonest first. As one exemplar among five, such a shortcut would pass unnoticed."""
    keys = {row: clause_key(clause_text(sample, row)) for row in evidence}
    repeats = Counter(keys.values())
    enough = max(STOCK_SHARE * len(evidence), STOCK_DOCUMENTS)
    stock = [row for row in candidates if repeats[keys[row]] >= enough]
    return sorted(stock, key=lambda row: -repeats[keys[row]])


def _nearest_members(
    head: PrototypeHead, group: int, units: Tensor, handicaps: Mapping[int, float]
) -> dict[int, list[int]]:
    """For each slot in use, the rows that are nearest to it, by cosine less their handicap."""
    rows = list(handicaps)
    cosines = units[rows] @ functional.normalize(head.prototypes[group], dim=-1).T
    similarity, slots = cosines.masked_fill(~head.active[group], -torch.inf).max(-1)
    similarity -= torch.tensor(list(handicaps.values()))
    slot_of = slots.tolist()
    members: dict[int, list[int]] = {slot: [] for slot in sorted(set(slot_of))}
    for position in similarity.argsort(descending=True, stable=True).tolist():
        members[slot_of[position]].append(rows[position])
    return members


def _become_exemplars(
    head: NearestHead,
    group: int,
    units: Tensor,
    candidates: Mapping[int, float],
    stock: list[int],
    count: int,
) -> list[list[int]]:
    """Replaces each of a label's prototypes by the mean of its exemplars, and drops the unused.

    A stock phrase gets a prototype to itself, if need be in place of the smallest.
    `candidates` gives each row its handicap.
    """
    if not candidates:
        # No clause of this label may be shown, so it keeps one learned prototype.
        own = functional.normalize(head.prototypes[group, head.active[group]], dim=-1)
        head.replace_group(group, own.sum(0)[None])
        return [[]]

    def install(members: list[list[int]]) -> None:
        head.replace_group(group, torch.stack([units[rows[:count]].mean(0) for rows in members]))

    others = {row: own for row, own in candidates.items() if row not in stock}
    themes = sorted(_nearest_members(head, group, units, others).values(), key=len)[::-1]
    members = [[row] for row in stock] + themes[: head.active.shape[1] - len(stock)]
    install(members)
    members = [members[slot] for slot in _nearest_members(head, group, units, candidates)]
    install(members)
    return members


def _exemplar(sample: Encoded, row: int) -> Exemplar:
    example, own = sample.places[row]
    return Exemplar(
        shareable_id(example.id, example.text),
        example.starts[own],
        example.ends[own],
        clause_text(sample, row),
    )
