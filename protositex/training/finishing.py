"""Finishes a head: grounds its prototypes in exemplars, refits it, and fits thresholds."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from protositex.data.batches import label_matrix
from protositex.evaluation.accuracy import Measures, measure
from protositex.evaluation.thresholds import decide, fit_thresholds, probabilities
from protositex.explain.names import distinctive_names
from protositex.explain.privacy import is_shareable, shareable_id
from protositex.explain.prototypes import Exemplar, Prototype
from protositex.model.attention_head import AttentionHead
from protositex.model.encoded import Encoded
from protositex.model.losses import row_losses
from protositex.model.nearest_head import NearestHead
from protositex.model.prototype_head import PrototypeHead
from protositex.model.scores import Head, pool
from protositex.model.spec import ModelSpec
from protositex.training.scarce_labels import boost_scarce
from protositex.training.seeding import clause_text, distinct_texts, evidence_by_label

CLAUSES_IN_NAME = 20


@dataclass(frozen=True)
class Finished:
    head: Head
    prototypes: list[Prototype]
    thresholds: np.ndarray | None
    validation: Measures


def finish(
    trained: Head, spec: ModelSpec, sample: Encoded | None, validation: Encoded, exemplars: int
) -> Finished:
    """Works on a copy, so that each evaluation judges the model that it would ship."""
    head = copy.deepcopy(trained).eval()
    prototypes: list[Prototype] = []
    if isinstance(head, PrototypeHead):
        assert sample is not None
        prototypes = _ground_prototypes(head, spec.labels, sample, exemplars)
        if isinstance(head, NearestHead):
            refit_gain_and_offset(head, sample, sample.logits(trained), spec.labels)
    logits = validation.logits(head)
    gold = [example.labels for example in validation.examples]
    thresholds = None
    if spec.multi_label:
        thresholds = fit_thresholds(logits, label_matrix(gold, spec.labels))
    return Finished(
        head, prototypes, thresholds, measure_logits(head, spec, thresholds, logits, gold)
    )


def measure_logits(
    head: Head,
    spec: ModelSpec,
    thresholds: np.ndarray | None,
    logits: np.ndarray,
    gold: Sequence[Sequence[str]],
) -> Measures:
    decisions = decide(probabilities(logits, head.exclusive), thresholds)
    return measure(decisions, gold, spec.labels, spec.multi_label)


@torch.no_grad()
def _ground_prototypes(
    head: PrototypeHead, labels: Sequence[str], sample: Encoded, count: int
) -> list[Prototype]:
    units = head.unit_vectors(sample.vectors)
    slots = head.active.shape[1]
    members: dict[tuple[int, int], list[int]] = {}
    if isinstance(head, NearestHead):
        for group, evidence in enumerate(evidence_by_label(head, sample, labels)):
            own = _become_exemplars(head, group, units, _candidates(sample, evidence), count)
            members.update({(group, slot): rows for slot, rows in enumerate(own)})
    elif isinstance(head, AttentionHead):
        # Its scores come from attention and not from similarity, so its prototypes stay put.
        nearest = _nearest_members(head, 0, units, _candidates(sample, range(len(units))))
        members = {(0, slot): rows for slot, rows in (nearest or {0: []}).items()}
        head.active[0] = False
        head.active[0, [slot for _, slot in members]] = True

    texts = [
        [clause_text(sample, row) for row in rows[:CLAUSES_IN_NAME]] for rows in members.values()
    ]
    prototypes = []
    for ((group, slot), rows), name in zip(members.items(), distinctive_names(texts), strict=True):
        label = labels[group] if isinstance(head, NearestHead) else None
        prototype_id = f"{label or 'shared'}/{slot + 1}"
        exemplars = [_exemplar(sample, row) for row in rows[:count]]
        prototypes.append(
            Prototype(prototype_id, label, group * slots + slot, name or prototype_id, exemplars)
        )
    return prototypes


def _candidates(sample: Encoded, rows: Sequence[int]) -> list[int]:
    """Exemplars travel with the model, so none may hold contact details."""

    def shareable(row: int) -> bool:
        example, own = sample.places[row]
        return is_shareable(example.text, example.starts[own], example.ends[own])

    return distinct_texts(sample, [row for row in rows if shareable(row)])


def _nearest_members(
    head: PrototypeHead, group: int, units: Tensor, rows: list[int]
) -> dict[int, list[int]]:
    """For each slot in use, the rows that are nearest to it, closest first."""
    cosines = units[rows] @ head.unit_prototypes()[group].T
    similarity, slots = cosines.masked_fill(~head.active[group], -torch.inf).max(-1)
    slot_of = slots.tolist()
    members: dict[int, list[int]] = {slot: [] for slot in sorted(set(slot_of))}
    for position in similarity.argsort(descending=True, stable=True).tolist():
        members[slot_of[position]].append(rows[position])
    return members


def _become_exemplars(
    head: NearestHead, group: int, units: Tensor, candidates: list[int], count: int
) -> list[list[int]]:
    """Replaces each of a label's prototypes by the mean of its exemplars, and drops the unused."""
    if not candidates:
        # No clause of this label may be shown, so it keeps one learned prototype.
        head.replace_group(group, head.unit_prototypes()[group][head.active[group]].sum(0)[None])
        return [[]]

    def install(members: list[list[int]]) -> None:
        head.replace_group(group, torch.stack([units[rows[:count]].mean(0) for rows in members]))

    members = sorted(_nearest_members(head, group, units, candidates).values(), key=len)[::-1]
    install(members)
    members = [members[slot] for slot in _nearest_members(head, group, units, candidates)]
    install(members)
    return members


def _exemplar(sample: Encoded, row: int) -> Exemplar:
    example, own = sample.places[row]
    return Exemplar(
        shareable_id(example.id), example.starts[own], example.ends[own], clause_text(sample, row)
    )


def refit_gain_and_offset(
    head: NearestHead, sample: Encoded, earlier_logits: np.ndarray, labels: Sequence[str]
) -> None:
    """Rescales a head whose prototypes have moved.

    Training data is often separable, and gold labels alone would drive the gain to infinity.
    So each target lies halfway between the gold label and the score before the move.
    """
    pooled = []
    for part, scores in sample.scored(head):
        assert scores.similarity is not None
        owner, count = part.layout.document_of_clause, part.layout.document_count
        pooled.append(pool(scores.similarity, owner, count, head.pooling))
    similarity = torch.cat(pooled).double()
    gold = label_matrix([example.labels for example in sample.examples], labels)
    halfway = (gold + probabilities(earlier_logits, head.exclusive)) / 2
    targets, weights = (
        torch.from_numpy(matrix).to(similarity.device)
        for matrix in boost_scarce(gold, halfway, head.exclusive)
    )

    fitted = copy.deepcopy(head).double()
    optimizer = torch.optim.LBFGS(
        [fitted.log_gain, fitted.offset], max_iter=100, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        fit = row_losses(fitted.logits(similarity), targets, weights, head.exclusive).sum()
        drift = (fitted.log_gain - head.log_gain.detach()).square().sum()
        drift = drift + 0.01 * (fitted.offset - head.offset.detach()).square().sum()
        total = (fit if head.exclusive else fit * len(labels)) + drift
        total.backward()
        return total

    optimizer.step(loss)
    with torch.no_grad():
        head.log_gain.copy_(fitted.log_gain)
        head.offset.copy_(fitted.offset)
