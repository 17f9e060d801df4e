"""Makes a prototype, and its threshold, from a few example clauses."""

from scipy import special
from torch import Tensor
from torch.nn import functional

from protositex.editing.draft import Draft, Part, by_text, mean_of
from protositex.errors import UserError
from protositex.explain.prototypes import Prototype, clause_key
from protositex.model.added_prototypes import whitened_units
from protositex.model.nearest_head import NearestHead

# How far below the threshold's logit an unrelated clause, with a cosine of 0, scores.
MARGIN = 6.0
CUTOFF_SHARE = 0.55
# Standard deviations of the cosine to an unrelated clause. A lone example gets one more.
CLEARANCE = 2.0
HIGHEST_CUTOFF = 0.9


def add_prototype(draft: Draft, prototype: Prototype) -> Part:
    """Gives `prototype` its id and its vectors, which come from its exemplars' texts."""
    if not isinstance(draft.head, NearestHead):
        raise UserError(
            "the `paper` recipe learns what each prototype means, so none can be added. Put the "
            "examples in the training data, or train with --recipe default."
        )
    texts = [one.text for one in prototype.exemplars]
    part = draft.insert(prototype, draft.units(texts), [clause_key(text) for text in texts])
    aim(draft, part)
    return part


def aim(draft: Draft, part: Part) -> None:
    """Sets an added prototype's direction, and scales its cosines to meet the label's threshold."""
    head, label = draft.head, part.prototype.label
    assert isinstance(head, NearestHead) and head.centre is not None and head.whitening is not None
    assert head.chance is not None
    encoded = draft.read([one.text for one in part.prototype.exemplars])
    clauses = whitened_units(encoded.vectors, head.centre, head.whitening)
    units = functional.normalize(by_text(encoded, clauses), dim=-1)
    level = 0.0
    if head.exclusive:
        # It has to beat the label that the model would otherwise give such texts.
        rivals = [column for column, name in enumerate(draft.source.labels) if name != label]
        logits = by_text(encoded, head.match(encoded.vectors)[0])
        level = float(logits[:, rivals].amax(-1).mean())
    elif label in draft.trained_labels:
        level = float(special.logit(draft.thresholds[label]).clip(-8, 8))
    part.direction = mean_of(units)
    part.scale = units.new_tensor([MARGIN / _cutoff(units, head.chance), level - MARGIN])


def _cutoff(units: Tensor, chance: Tensor) -> float:
    """The cosine at which a clause is taken for one more of these examples.

    A new clause of their kind will be about as close to their mean as each is to the others'.
    """
    deviation = float((mean_of(units).square() @ chance).sqrt())
    floor = deviation * (CLEARANCE + (len(units) == 1))
    others = functional.normalize(units.sum(0) - units, dim=-1)
    typical = float((units * others).sum(-1).mean())
    return min(max(CUTOFF_SHARE * typical, floor, 0.01), HIGHEST_CUTOFF)
