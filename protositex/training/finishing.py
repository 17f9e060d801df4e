"""Finishes a head: grounds its prototypes in exemplars, refits it, and fits thresholds."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from protositex.data.batches import label_matrix
from protositex.editing.record import Removed
from protositex.evaluation.accuracy import Measures, measure
from protositex.evaluation.claims import claims_of
from protositex.evaluation.thresholds import decide, fit_thresholds, probabilities
from protositex.explain.prototypes import Prototype
from protositex.model.added_prototypes import fit_whitening
from protositex.model.encoded import Encoded, Pass, document_logits
from protositex.model.nearest_head import NearestHead
from protositex.model.prototype_head import PrototypeHead
from protositex.model.scores import Head
from protositex.model.spec import ModelSpec
from protositex.training.grounding import ground_prototypes, record_exemplars
from protositex.training.reprojecting import refit_projection
from protositex.training.rescaling import refit_gain_and_offset


@dataclass(frozen=True)
class Finished:
    head: Head
    prototypes: list[Prototype]
    thresholds: np.ndarray | None
    validation: Measures


def finish(
    trained: Head,
    spec: ModelSpec,
    sample: Encoded | None,
    validation: Encoded,
    exemplars: int,
    removed: Removed | None = None,
    balance: float = 0,
    editable: bool = True,
) -> Finished:
    """Works on a copy, so that each evaluation judges the model that it would ship.

    No clause that `removed` covers becomes an exemplar, or lends its words to a name. A head that
    is only to be scored need not be `editable`.
    """
    head = copy.deepcopy(trained).eval()
    prototypes: list[Prototype] = []
    if isinstance(head, PrototypeHead):
        assert sample is not None
        members = ground_prototypes(head, spec, sample, exemplars, removed or Removed())
        if isinstance(head, NearestHead):
            earlier = sample.logits(trained)
            refit_gain_and_offset(head, sample, earlier, spec.labels)
            chosen = {place: rows[:exemplars] for place, rows in members.items()}
            refit_projection(head, sample, earlier, spec.labels, chosen, balance)
        prototypes = record_exemplars(head, spec.labels, sample, members, exemplars)
    logits = validation.logits(head)
    gold = [example.labels for example in validation.examples]
    thresholds = None
    if spec.multi_label:
        thresholds = fit_thresholds(logits, label_matrix(gold, spec.labels))
    if isinstance(head, NearestHead):
        assert sample is not None
        if uncited := _uncited(head, prototypes, sample, spec.labels, thresholds):
            head.drop_prototypes(uncited)
            prototypes = [one for one in prototypes if one.row not in uncited]
            logits = validation.logits(head)
        if editable:
            head.centre, head.whitening, head.chance = fit_whitening(head, sample)
    return Finished(
        head, prototypes, thresholds, measure_logits(head, spec, thresholds, logits, gold)
    )


def _uncited(
    head: NearestHead,
    prototypes: Sequence[Prototype],
    sample: Encoded,
    labels: Sequence[str],
    thresholds: np.ndarray | None,
) -> set[int]:
    """The rows that are the reason for no prediction, such as those of mislabelled documents.

    A label that the sample is never given keeps all of its own.
    """
    cited = set()
    for part, scores in sample.scored(head):
        chances = probabilities(document_logits(part, scores), head.exclusive)
        one = Pass([], part, scores, chances, decide(chances, thresholds))
        cited |= {claim.prototype for claim in claims_of(one, labels, thresholds, head.exclusive)}
    given = {one.label for one in prototypes if one.row in cited}
    return {one.row for one in prototypes if one.row not in cited and one.label in given}


def measure_logits(
    head: Head,
    spec: ModelSpec,
    thresholds: np.ndarray | None,
    logits: np.ndarray,
    gold: Sequence[Sequence[str]],
) -> Measures:
    scores = probabilities(logits, head.exclusive)
    return measure(decide(scores, thresholds), gold, spec.labels, spec.multi_label, scores)
