"""Starts a head that is about to be trained from the head of a finished model."""

import torch
from torch import Tensor

from protositex.classifier import Classifier
from protositex.model.nearest_head import NearestHead
from protositex.model.scores import Head
from protositex.model.spec import ModelSpec

# The tensors that have a row for each label.
BY_LABEL = ("output.", "warm_up.", "classifier.5.", "log_gain", "offset")
# Clause vectors reach the prototypes through these, so either all are taken or none.
SPACE = ("mean", "spread", "projection.weight", "projection.bias")


@torch.no_grad()
def inherit_head(head: Head, spec: ModelSpec, source: Classifier) -> list[str]:
    """Copies into `head` what it can use of the source's, matching labels by name.

    Returns the labels that got nothing of their own. The head is still unseeded, and holds no
    edits: `carry_edits` replays those once it is finished.
    """
    ours, theirs = head.state_dict(), source.head.state_dict()
    if any(
        name in theirs and theirs[name].shape != ours[name].shape for name in {*SPACE} & {*ours}
    ):
        return list(spec.labels)
    for name in {*SPACE} & {*ours} & {*theirs}:
        ours[name].copy_(theirs[name])
    if type(head) is not type(source.head):
        return list(spec.labels)

    column_of = {x: at for at, x in enumerate(source.labels) if x not in source.edits.added_labels}
    new = [at for at, label in enumerate(spec.labels) if label in column_of]
    old = [column_of[spec.labels[at]] for at in new]
    for name, value in ours.items():
        other: Tensor = theirs[name].to(value.device)
        if name.startswith(BY_LABEL):
            value[new] = other[old]
        elif name.endswith((".weight", ".bias")):
            value.copy_(other)

    if isinstance(head, NearestHead):
        assert isinstance(source.head, NearestHead)
        learned = source.head.learned()
        for column, before in zip(new, old, strict=True):
            vectors = theirs["prototypes"][before, learned[before]][: head.active.shape[1]]
            if len(vectors):
                head.replace_group(column, vectors.to(head.mean.device))
    elif "label_bias" in ours:
        slots = theirs["active"][0].nonzero()[: len(ours["label_bias"]), 0]
        ours["prototypes"][0, : len(slots)] = theirs["prototypes"][0, slots]
        biases = theirs["label_bias"][slots][:, old]
        ours["label_bias"][: len(slots), new] = biases.to(ours["label_bias"].device)
    return [label for label in spec.labels if label not in column_of]
