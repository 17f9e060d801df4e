"""A model taken apart into its prototypes, and put together again as a new model."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from protositex.classifier import Classifier
from protositex.data.documents import Document
from protositex.errors import UserError
from protositex.explain.names import distinctive_names
from protositex.explain.prototypes import Prototype
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NEUTRAL_COSINE, NearestHead
from protositex.model.prototype_head import PrototypeHead
from protositex.model.scores import pool
from protositex.model.spec import ModelSpec, build_head

DOCUMENTS_AT_ONCE = 512


@dataclass
class Part:
    """A prototype with its tensors. With no name, it gets one when the model is built."""

    prototype: Prototype
    slot: int
    vector: Tensor
    exemplar_vectors: Tensor
    documents: list[int]
    """The key of each exemplar's document."""
    disabled: bool = False
    direction: Tensor | None = None
    scale: Tensor | None = None
    """An added prototype has a direction in the whitened space, and its own gain and bias."""


class Draft:
    """Nothing here writes to `source`. The new model shares its encoder, which no edit changes."""

    def __init__(self, source: Classifier) -> None:
        if not isinstance(source.head, PrototypeHead):
            raise UserError("this model has no prototypes: only the recipes default and paper do.")
        self.source, self.head = source, source.head
        self.record = copy.deepcopy(source.edits)
        self.thresholds = dict(source.thresholds)
        self.parts = _take_apart(self.head, source.prototypes, source.edits.disabled)
        self.trained_labels = [x for x in source.labels if x not in source.edits.added_labels]
        self.changed: set[str] = set()
        """The labels whose scores are no longer those of the source."""

    def of_label(self, label: str | None) -> list[Part]:
        return [part for part in self.parts.values() if part.prototype.label == label]

    def touch(self, part: Part) -> None:
        label = part.prototype.label
        self.changed.update(self.source.labels if label is None else [label])

    def drop(self, part: Part) -> None:
        del self.parts[part.prototype.id]
        group, _, number = part.prototype.id.rpartition("/")
        self.record.last_numbers[group] = max(int(number), self.record.last_numbers.get(group, 0))
        self.touch(part)

    def insert(self, prototype: Prototype, units: Tensor, documents: list[int]) -> Part:
        """Adds the mean of `units` in a free slot, under an id that its label has never had."""
        taken = {part.slot for part in self.of_label(prototype.label)}
        slot = min(set(range(len(taken) + 1)) - taken)
        group = prototype.label or "shared"
        numbers = [int(part.prototype.id.split("/")[-1]) for part in self.of_label(prototype.label)]
        number = max([*numbers, self.record.last_numbers.get(group, 0)]) + 1
        prototype = replace(prototype, id=f"{group}/{number}")
        part = self.parts[prototype.id] = Part(prototype, slot, mean_of(units), units, documents)
        self.touch(part)
        return part

    def read(self, texts: Sequence[str]) -> Encoded:
        documents = [Document(number, text) for number, text in enumerate(texts)]
        return self.source.encode(documents, self.source.tokenise(documents))

    def units(self, texts: Sequence[str]) -> Tensor:
        """A unit vector in the trained space for each text, read alone."""
        found = [self.head.prototypes.new_zeros(0, self.head.prototypes.shape[-1])]
        for start in range(0, len(texts), DOCUMENTS_AT_ONCE):
            encoded = self.read(texts[start : start + DOCUMENTS_AT_ONCE])
            found.append(by_text(encoded, self.head.unit_vectors(encoded.vectors)))
        return functional.normalize(torch.cat(found), dim=-1)

    def build(self) -> Classifier:
        source, parts = self.source, list(self.parts.values())
        live = dict.fromkeys(part.prototype.label for part in parts if not part.disabled)
        groups: list[str | None] = [None]
        if isinstance(self.head, NearestHead):
            groups = list(dict.fromkeys([*self.trained_labels, *live]))
        if empty := [group for group in groups if group not in live]:
            raise UserError(
                f"these edits would leave {empty[0] or 'the model'} with no prototype. Spare one"
                + (", or give it another under `add`." if empty[0] else ".")
            )
        labels = [group for group in groups if group is not None] or source.labels
        slots = max(self.head.active.shape[1], *(part.slot + 1 for part in parts))
        group_of = {group: place for place, group in enumerate(groups)}
        for part in parts:
            row = group_of[part.prototype.label] * slots + part.slot
            part.prototype = replace(part.prototype, row=row)
        parts.sort(key=lambda part: part.prototype.row)
        _name_the_nameless(parts)
        spec = _resized(source.spec, labels, slots)
        self.record.disabled = [part.prototype for part in parts if part.disabled]
        self.record.added_labels = labels[len(self.trained_labels) :]
        return replace(
            source,
            spec=spec,
            head=_put_together(self.head, spec, parts, len(self.trained_labels)),
            thresholds={x: self.thresholds.get(x, 0.5) for x in labels if spec.multi_label},
            prototypes=[part.prototype for part in parts if not part.disabled],
            training=copy.deepcopy(source.training) | ({"scores": {}} if self.changed else {}),
            seen=dict(source.seen),
            edits=self.record,
        )


def mean_of(units: Tensor) -> Tensor:
    return functional.normalize(units.float().mean(0), dim=-1)


def by_text(encoded: Encoded, values: Tensor) -> Tensor:
    """An example of several clauses counts once, as their mean."""
    return pool(values, encoded.layout.document_of_clause, len(encoded.examples), "mean")


def _take_apart(
    head: PrototypeHead, live: list[Prototype], disabled: list[Prototype]
) -> dict[str, Part]:
    vectors, rows, documents = head.exemplar_vectors, head.exemplar_rows, head.exemplar_documents
    if vectors is None or rows is None or documents is None:
        raise UserError("this model lacks its exemplars' vectors, which edits need. Train it anew.")
    places = defaultdict(list)
    for place, row in enumerate(rows.tolist()):
        places[row].append(place)
    keys, flat = documents.tolist(), head.prototypes.detach().flatten(0, 1)
    by_row = {}
    for number, one in enumerate([*live, *disabled]):
        own, slot = places[one.row], one.row % head.active.shape[1]
        by_row[one.row] = Part(
            one, slot, flat[one.row], vectors[own], [keys[at] for at in own], number >= len(live)
        )
    if isinstance(head, NearestHead) and head.added_rows is not None:
        assert head.added_directions is not None and head.added_scales is not None
        added = zip(head.added_rows.tolist(), head.added_directions, head.added_scales, strict=True)
        for row, direction, scale in added:
            by_row[row].direction, by_row[row].scale = direction, scale
    return {part.prototype.id: part for part in by_row.values()}


def _name_the_nameless(parts: list[Part]) -> None:
    if all(part.prototype.name for part in parts):
        return
    names = distinctive_names([[one.text for one in part.prototype.exemplars] for part in parts])
    for part, name in zip(parts, names, strict=True):
        if not part.prototype.name:
            part.prototype = replace(part.prototype, name=name or part.prototype.id)


def _resized(spec: ModelSpec, labels: list[str], slots: int) -> ModelSpec:
    nearest = spec.nearest and replace(spec.nearest, slots=slots)
    attention = spec.attention and replace(spec.attention, prototypes=slots)
    return replace(spec, labels=list(labels), nearest=nearest, attention=attention)


def _put_together(
    old: PrototypeHead, spec: ModelSpec, parts: list[Part], trained: int
) -> PrototypeHead:
    with torch.random.fork_rng(devices=[]):
        head = build_head(spec, len(old.mean)).to(old.mean.device).eval()
    assert isinstance(head, PrototypeHead)
    # Labels and slots come and go only at the end of a tensor.
    state, before = head.state_dict(), old.state_dict()
    for name, value in state.items():
        common = tuple(map(slice, map(min, value.shape, before[name].shape, strict=True)))
        value.zero_()[common] = before[name][common]

    def mark(chosen: list[Part]) -> Tensor:
        marks = torch.zeros_like(head.active)
        marks.view(-1)[[part.prototype.row for part in chosen]] = True
        return marks

    # Free slots are cleared, since they may hold what is left of a removed exemplar.
    flat = state["prototypes"].zero_().flatten(0, 1)
    flat[[part.prototype.row for part in parts]] = torch.stack([part.vector for part in parts])
    head.active = mark([part for part in parts if not part.disabled])
    if disabled := [part for part in parts if part.disabled]:
        head.disabled = mark(disabled)
    head.keep_exemplars(
        [part.prototype for part in parts],
        torch.cat([part.exemplar_vectors.half() for part in parts]),
        [key for part in parts for key in part.documents],
    )
    if isinstance(head, NearestHead) and isinstance(old, NearestHead):
        head.centre, head.whitening, head.chance = old.centre, old.whitening, old.chance
        _install_added(head, [part for part in parts if part.prototype.added], trained)
    return head


@torch.no_grad()
def _install_added(head: NearestHead, added: list[Part], trained: int) -> None:
    if not added:
        return
    rows = [part.prototype.row for part in added]
    head.added_rows = torch.tensor(rows, device=head.mean.device)
    head.added_directions = torch.stack([x.direction for x in added if x.direction is not None])
    head.added_scales = torch.stack([x.scale for x in added if x.scale is not None])
    for row, (gain, bias) in zip(rows, head.added_scales, strict=True):
        # An added label reports the bias of its last prototype.
        if (column := row // head.active.shape[1]) >= trained:
            head.log_gain[column], head.offset[column] = gain.log(), bias + gain * NEUTRAL_COSINE
