"""`protositex.edit`: applies a set of edits to a copy of a model."""

import os
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import torch

from protositex.classifier import Classifier
from protositex.data.documents import Columns, name_key
from protositex.data.reading import Source, read_documents
from protositex.editing.adding import add_prototype
from protositex.editing.draft import Draft, Part
from protositex.editing.refitting import refit
from protositex.editing.removing import remove_documents
from protositex.editing.request import Addition, EditSource, read_edits
from protositex.errors import UserError, suggest_nearest
from protositex.explain.prototypes import Exemplar, Prototype, clause_key
from protositex.folder import load


@torch.no_grad()
def edit(
    model: Classifier | str | os.PathLike[str],
    edits: EditSource,
    data: Source | None = None,
    columns: Columns | None = None,
) -> Classifier:
    """A new classifier with `edits`, a file or a dictionary, applied. `model` stays as it is.

    On `data`, which is labelled documents, the labels that changed are refitted. The new model's
    `edits.history[-1]` says what was done, and has the scores on `data` before and after.
    """
    request = read_edits(edits)
    source = model if isinstance(model, Classifier) else load(model)
    labels = [*source.labels, *(addition.label for addition in request.add)]
    documents = None if data is None else read_documents(data, columns, labels)
    draft = Draft(source)
    for prototype_id, name in request.rename.items():
        part = _find(draft, prototype_id, "rename")
        part.prototype = replace(part.prototype, name=name, renamed=True)
    for part in [_find(draft, one, "disable") for one in dict.fromkeys(request.disable)]:
        _disable(draft, part)
    for part in [_find(draft, one, "enable") for one in dict.fromkeys(request.enable)]:
        _enable(draft, part)
    entry = new_entry(
        draft,
        rename=dict(request.rename),
        disable=list(request.disable),
        enable=list(request.enable),
        remove_exemplars=list(request.remove_exemplars),
    )
    remove_documents(draft, request.remove_exemplars)
    entry["add"] = [_add(draft, addition) for addition in request.add]
    edited = draft.build()
    entry["changed"] = sorted(draft.changed)
    if documents is not None:
        entry |= refit(source, edited, draft.changed, documents)
    return edited


def new_entry(draft: Draft, **fields: Any) -> dict[str, Any]:
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **fields}
    draft.record.history.append(entry)
    return entry


def _find(draft: Draft, prototype_id: str, key: str) -> Part:
    if prototype_id not in draft.parts:
        hint = suggest_nearest(prototype_id, draft.parts)
        raise UserError(f"{key}: the model has no prototype {prototype_id!r}. {hint}")
    return draft.parts[prototype_id]


def _disable(draft: Draft, part: Part) -> None:
    if part.prototype.added:
        # Nothing was learned around it, so taking it out undoes all that it did.
        draft.drop(part)
    elif not part.disabled:
        part.disabled = True
        draft.touch(part)


def _enable(draft: Draft, part: Part) -> None:
    if part.disabled and not part.prototype.exemplars:
        # Its vector is all that is left of removed exemplars.
        draft.drop(part)
    elif part.disabled:
        part.disabled = False
        draft.touch(part)


def _add(draft: Draft, addition: Addition) -> dict[str, Any]:
    label, record = addition.label, draft.record
    known = {*draft.source.labels, *draft.changed}
    if label not in known and (alike := [x for x in known if name_key(x) == name_key(label)]):
        raise UserError(f"add: the model spells the label {label!r} as {alike[0]!r}. Do the same.")
    texts: dict[int, str] = {}
    for number, text in enumerate(addition.examples, 1):
        if record.removed.quotes(text):
            raise UserError(
                f"add: example {number} of {label!r} has the text of a removed exemplar, which "
                "may not return. Reword it."
            )
        texts.setdefault(clause_key(text), text)
    exemplars = [
        Exemplar(f"added-{number}", 0, len(text), text)
        for number, text in enumerate(texts.values(), record.added_examples + 1)
    ]
    record.added_examples += len(exemplars)
    name = addition.name if addition.name and not record.removed.quotes(addition.name) else ""
    part = add_prototype(draft, Prototype("", label, 0, name, exemplars, "", bool(name), True))
    return {"label": label, "prototype": part.prototype.id, "exemplars": [x.id for x in exemplars]}
