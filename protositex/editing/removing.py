"""Takes exemplars out of a model, and their text out of everything that the model holds."""

import logging
from collections.abc import Collection
from dataclasses import replace

from protositex.editing.adding import aim
from protositex.editing.draft import Draft, Part, mean_of
from protositex.errors import UserError
from protositex.model.nearest_head import NearestHead

logger = logging.getLogger(__name__)


def remove_documents(draft: Draft, ids: Collection[str]) -> None:
    """Removes the exemplars from these documents, and any others that repeat their text."""
    removed = draft.record.removed
    found = set(removed.ids)
    for part in draft.parts.values():
        for exemplar, document in zip(part.prototype.exemplars, part.documents, strict=True):
            if exemplar.id in ids:
                found.add(exemplar.id)
                removed.add(exemplar.text)
                removed.keys.add(document)
    if unknown := [one for one in ids if one not in found]:
        raise UserError(
            f"remove_exemplars: no exemplar comes from the document {unknown[0]!r}. "
            "`protositex prototypes` shows each exemplar's id."
        )
    removed.ids.update(ids)
    quotes = removed.quotes
    others: set[str] = set()
    for part in list(draft.parts.values()):
        prototype = part.prototype
        gone = [one for one in prototype.exemplars if quotes(one.text)]
        others.update(one.id for one in gone if one.id not in ids)
        if quotes(prototype.name):
            prototype = replace(prototype, name="", renamed=False)
        part.prototype = replace(prototype, summary="") if quotes(prototype.summary) else prototype
        keep_only(draft, part, [one not in gone for one in prototype.exemplars])
    for entry in draft.record.history:
        names = entry.get("rename", {})
        names.update({key: "(removed)" for key, name in names.items() if quotes(name)})
    if others:
        logger.info("Also removed the same text where it came from %s.", ", ".join(sorted(others)))


def keep_only(draft: Draft, part: Part, kept: list[bool]) -> None:
    """Makes the prototype what it would be with only the exemplars marked as kept."""
    if all(kept):
        return
    prototype, places = part.prototype, [at for at, keep in enumerate(kept) if keep]
    # Words and summaries that were drawn from the exemplars could give the others away.
    part.prototype = replace(
        prototype,
        exemplars=[prototype.exemplars[at] for at in places],
        name=prototype.name if prototype.renamed else "",
        summary="",
    )
    part.exemplar_vectors = part.exemplar_vectors[places]
    part.documents = [part.documents[at] for at in places]
    if not isinstance(draft.head, NearestHead):
        return
    if places:
        part.vector = mean_of(part.exemplar_vectors)
        draft.touch(part)
        if prototype.added:
            aim(draft, part)
    elif not part.disabled:
        logger.info("Dropped %s, which has no exemplar left.", prototype.id)
        draft.drop(part)
