"""The hierarchical classification loss: the paper's equations 4 and 5, and the theme term.

Each term is returned as a sum, beside a count of what was summed. Dividing by the counts of
all workers and micro-batches gives a step the same gradient however it is cut up.
"""

import torch
from torch import Tensor
from torch.nn import functional

from protositex.data.batches import Layout, Targets
from protositex.model.attention_head import AttentionHead
from protositex.model.nearest_head import NearestHead, eligible_logits, is_evidence
from protositex.model.scores import Head, Scores, max_by, sum_by

TEMPERATURE = 0.1
NO_THEME = -1
# The nearest-prototype head is trained as if its cosine to a gold label were this much lower.
MARGIN = 0.15


def term_sums(
    head: Head, scores: Scores, targets: Targets, layout: Layout, themes: Tensor
) -> Tensor:
    """The three levels' losses and the theme loss."""
    levels = level_sums(head, scores, targets, layout)
    if scores.cosines is None:
        return functional.pad(levels, (0, 1))
    return torch.cat([levels, theme_sum(scores, targets, layout, themes)[None]])


def term_counts(head: Head, targets: Targets, layout: Layout, themes: Tensor) -> Tensor:
    return torch.cat([level_counts(head, targets, layout), theme_count(themes, layout)[None]])


def level_sums(head: Head, scores: Scores, targets: Targets, layout: Layout) -> Tensor:
    """The loss summed over clauses (or prototypes), over sentences and over documents."""
    logits = [scores.clauses, scores.sentences, scores.documents]
    if isinstance(head, NearestHead) and not head.exclusive:
        # Where spans say which clauses carry a label, no other may earn it for the document.
        eligible = eligible_logits(scores, targets, layout)
        logits[2] = max_by(eligible, layout.document_of_clause, layout.document_count)
    sums = [
        _shaped_losses(head, level, gold, known).sum()
        for level, (gold, known) in zip(logits, _levels(head, targets, layout), strict=True)
    ]
    if isinstance(head, AttentionHead) and head.seeded:
        sums[0] = _prototype_sum(head, scores, targets, layout)
    return torch.stack(sums)


def level_counts(head: Head, targets: Targets, layout: Layout) -> Tensor:
    """How many rows each of `level_sums` adds up."""
    counted = [known.any(-1) for _, known in _levels(head, targets, layout)]
    if isinstance(head, AttentionHead) and head.seeded:
        by_document = sum_by(counted[0].float(), layout.document_of_clause, layout.document_count)
        counted[0] = by_document > 0
    return torch.stack([rows.sum() for rows in counted]).float()


def row_losses(logits: Tensor, gold: Tensor, weights: Tensor, exclusive: bool) -> Tensor:
    """Cross-entropy of each row, or binary cross-entropy averaged over its labels."""
    if exclusive:
        shares = weights * gold / gold.sum(-1, keepdim=True).clamp(min=1)
        return -(shares * logits.log_softmax(-1)).sum(-1)
    losses = functional.binary_cross_entropy_with_logits(logits, gold, reduction="none")
    return (weights * losses).mean(-1)


def _shaped_losses(head: Head, logits: Tensor, gold: Tensor, known: Tensor) -> Tensor:
    """`row_losses` with the head's label weights and margin."""
    weights = known if head.label_weights is None else known * (1 + gold * (head.label_weights - 1))
    if isinstance(head, NearestHead):
        logits = logits - MARGIN * head.initial_gain * gold
    return row_losses(logits, gold, weights, head.exclusive)


def _known_from_spans(targets: Targets) -> Tensor:
    """By document and label. A gold label with no span may be in any clause, so it is unknown."""
    return targets.has_spans[:, None] & (targets.located | (targets.documents == 0))


def _scorable(head: Head, gold: Tensor, known: Tensor) -> Tensor:
    """A softmax cannot say "no label", so it is not scored on rows that have none."""
    return known & (gold.sum(-1, keepdim=True) > 0) if head.exclusive else known


def _levels(head: Head, targets: Targets, layout: Layout) -> list[tuple[Tensor, Tensor]]:
    """The gold labels of clauses, sentences and documents, and which of them are known."""
    known = _known_from_spans(targets)
    if isinstance(head, NearestHead) and not head.exclusive:
        # Spans or not, a label that a document lacks is in none of its clauses.
        known = known | (targets.documents == 0)
    sentence_count = len(layout.document_of_sentence)
    sentences = max_by(targets.clauses, layout.sentence_of_clause, sentence_count)
    levels = [
        (targets.clauses, known[layout.document_of_clause]),
        (sentences, known[layout.document_of_sentence]),
        (targets.documents, torch.ones_like(known)),
    ]
    return [(gold, _scorable(head, gold, where)) for gold, where in levels]


def _prototype_sum(head: AttentionHead, scores: Scores, targets: Targets, layout: Layout) -> Tensor:
    """Each document's mean loss over its prototypes, whose labels are those of their clauses."""
    assert scores.prototypes is not None and scores.cited is not None
    shape = scores.prototypes.shape[:2]
    rows = layout.document_of_clause * shape[1] + scores.cited[:, 0]
    gold = sum_by(targets.clauses, rows, shape.numel()).unflatten(0, shape)
    known = _known_from_spans(targets)[:, None].expand_as(gold)
    if head.options.clamp_targets:
        gold = gold.clamp(max=1)
        sizes = sum_by(torch.ones_like(rows), rows, shape.numel()).unflatten(0, shape)
        known = known & (sizes[..., None] > 0)
    known = _scorable(head, gold, known)
    losses = row_losses(scores.prototypes, gold, known, head.exclusive)
    return (losses.sum(-1) / known.any(-1).sum(-1).clamp(min=1)).sum()


def theme_sum(scores: Scores, targets: Targets, layout: Layout, themes: Tensor) -> Tensor:
    """Keeps each evidence clause nearest to the prototype of its own theme.

    `themes` gives the slot by clause and label, or `NO_THEME`.
    """
    assert scores.cosines is not None
    wanted = themes.masked_fill(~is_evidence(scores, targets, layout), NO_THEME).flatten()
    return functional.cross_entropy(
        scores.cosines.flatten(0, 1) / TEMPERATURE, wanted, ignore_index=NO_THEME, reduction="sum"
    )


def theme_count(themes: Tensor, layout: Layout) -> Tensor:
    themed = (themes != NO_THEME).float()
    return max_by(themed, layout.document_of_clause, layout.document_count).sum()
