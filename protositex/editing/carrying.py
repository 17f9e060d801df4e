"""Replays a model's edits on its retrained successor, whose prototypes are all new.

Vectors and ids mean nothing across the two, so prototypes are matched through their exemplars.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch

from protositex.classifier import Classifier
from protositex.data.documents import Document
from protositex.editing.adding import add_prototype
from protositex.editing.applying import new_entry
from protositex.editing.draft import Draft, Part
from protositex.editing.record import EditRecord
from protositex.editing.refitting import refit
from protositex.editing.removing import keep_only
from protositex.explain.prototypes import Prototype, clause_key


@torch.no_grad()
def carry_edits(
    source: Classifier, fresh: Classifier, validation: Sequence[Document] | None = None
) -> tuple[Classifier, list[str]]:
    """`fresh` with the edits of `source`, and a sentence for each edit that could not be carried.

    The labels that this changes are refitted on `validation`, if that is given.
    """
    edited = [one for one in source.prototypes if one.added or one.renamed or one.summary]
    if not edited and not source.edits.history:
        return fresh, []
    old = source.edits
    record = EditRecord(
        copy.deepcopy(old.history), [], copy.deepcopy(old.removed), [], old.added_examples
    )
    fresh = replace(fresh, edits=record)
    if not (source.spec.has_prototypes and type(source.head) is type(fresh.head)):
        lost = [*old.disabled, *(one for one in edited if one.added or one.renamed)]
        return fresh, [
            _not_carried(one, "the recipe has changed", one in old.disabled) for one in lost
        ]

    before, draft = Draft(source), Draft(fresh)
    for part in list(draft.parts.values()):
        pairs = zip(part.prototype.exemplars, part.documents, strict=True)
        covered = [old.removed.covers(one.id, key, one.text) for one, key in pairs]
        keep_only(draft, part, [not one for one in covered])
    labels = {None, *fresh.labels, *old.added_labels}
    problems = [
        _not_carried(one, "its label is not in the new data", one in old.disabled)
        for one in [*old.disabled, *edited]
        if one.label not in labels and (one.added or one.renamed or one in old.disabled)
    ]
    for one in edited:
        if one.added and one.label in labels:
            add_prototype(draft, one)
            if one.label in old.added_labels and one.label not in draft.trained_labels:
                draft.thresholds.update(
                    {x: value for x, value in source.thresholds.items() if x == one.label}
                )
    problems += _carry_disabled(before, draft, [x for x in old.disabled if x.label in labels])
    problems += _carry_names(
        before, draft, [x for x in edited if x.label in labels and not x.added]
    )

    # The sentences quote names, which a later removal could not find here.
    entry = new_entry(draft, carried_from=source.training.get("run_id"), not_carried=len(problems))
    carried = draft.build()
    entry["changed"] = sorted(draft.changed)
    if validation and draft.changed:
        entry |= refit(fresh, carried, draft.changed, validation)
    return carried, problems


def _carry_disabled(before: Draft, draft: Draft, disabled: list[Prototype]) -> list[str]:
    """Rebuilds each from its exemplars, in place of the new prototypes that it would silence."""
    problems = [
        _not_carried(x, "its exemplars were removed", True) for x in disabled if not x.exemplars
    ]
    disabled = [one for one in disabled if one.exemplars]
    rivals = _learned(draft, {one.label for one in disabled})
    in_context = {
        clause_key(exemplar.text): vector
        for part in rivals
        for exemplar, vector in zip(part.prototype.exemplars, part.exemplar_vectors, strict=True)
    }
    for part, owners in zip(rivals, _owners(before, [x.prototype for x in rivals]), strict=True):
        label = part.prototype.label
        silenced = sum(count for owner, count in owners.items() if before.parts[owner].disabled)
        keys = {clause_key(x.text) for one in disabled if one.label == label for x in one.exemplars}
        kept = [clause_key(one.text) not in keys for one in part.prototype.exemplars]
        last = len(draft.of_label(label)) == 1
        if 2 * silenced > len(kept) and not last:
            draft.drop(part)
        elif any(kept):
            keep_only(draft, part, kept)

    for one in disabled:
        texts = [exemplar.text for exemplar in one.exemplars]
        alone = zip(texts, draft.units(texts), strict=True)
        units = torch.stack([in_context.get(clause_key(x), unit).float() for x, unit in alone])
        draft.insert(one, units, before.parts[one.id].documents).disabled = True
    for one, owners in zip(disabled, _owners(draft, disabled, by_vector=True), strict=True):
        if (
            2 * sum(n for owner, n in owners.items() if draft.parts[owner].disabled)
            <= owners.total()
        ):
            problems.append(_not_carried(one, "a new prototype covers the same clauses", True))
    return problems


def _carry_names(before: Draft, draft: Draft, named: list[Prototype]) -> list[str]:
    """Two prototypes match if, between them, most exemplars of each would cite the other."""
    heirs = [x for x in _learned(draft, {one.label for one in named}) if not x.disabled]
    owners = _owners(before, [part.prototype for part in heirs])
    backward = {part.prototype.id: own for part, own in zip(heirs, owners, strict=True)}
    matches = [
        (count / forward.total() + back[one.id] / max(back.total(), 1), one.id, heir)
        for one, forward in zip(named, _owners(draft, named), strict=True)
        for heir, count in forward.items()
        if (back := backward.get(heir)) is not None
    ]
    left = {one.id: one for one in named}
    for agreement, old_id, heir in sorted(matches, reverse=True):
        if agreement > 1 and old_id in left and backward.pop(heir, None) is not None:
            one, part = left.pop(old_id), draft.parts[heir]
            part.prototype = replace(
                part.prototype, name=one.name, summary=one.summary, renamed=one.renamed
            )
    problems = [
        _not_carried(x, "no new prototype is like it", False) for x in left.values() if x.renamed
    ]
    if written := len(left) - len(problems):
        problems.append(
            f"{written} of the names written by an LLM fit no new prototype. "
            "Run `protositex name` again."
        )
    return problems


def _learned(draft: Draft, labels: set[str | None]) -> list[Part]:
    return [
        x for x in draft.parts.values() if x.prototype.label in labels and not x.prototype.added
    ]


def _owners(draft: Draft, visitors: list[Prototype], by_vector: bool = False) -> list[Counter[str]]:
    """For each prototype of another model: which of this model's would claim its exemplars."""
    hosts = defaultdict(list)
    for part in _learned(draft, {one.label for one in visitors}):
        hosts[part.prototype.label].append(part)
    texts = [exemplar.text for one in visitors for exemplar in one.exemplars]
    units = iter(draft.units(texts))
    found = []
    for one in visitors:
        own, owners = hosts[one.label], Counter[str]()
        # A text is read here without its context, so one that is an exemplar is taken at its word.
        holders = {clause_key(x.text): p for p in own[::-1] for x in p.prototype.exemplars}
        for exemplar, unit in zip(one.exemplars, units, strict=False):
            nearest = max(own, key=lambda p: float(unit @ p.vector / p.vector.norm()), default=None)
            if owner := nearest if by_vector else holders.get(clause_key(exemplar.text), nearest):
                owners[owner.prototype.id] += 1
        found.append(owners)
    return found


def _not_carried(prototype: Prototype, reason: str, disabled: bool) -> str:
    what = "Could not keep {} disabled" if disabled else "Could not carry the name of {}"
    if prototype.added:
        what = "Could not carry the added prototype {}"
    return f"{what.format(f'{prototype.id} ({prototype.name})')}: {reason}."
