"""The nearest-prototype head: a clause scores by its cosine to a label's closest prototype."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from protositex.data.batches import Layout, Targets
from protositex.model.added_prototypes import whitened_units
from protositex.model.prototype_head import SILENT_LOGIT, PrototypeHead
from protositex.model.scores import Scores, argmax_by, centred, is_largest_by

# The cosine at which an untrained logit is 0. Measuring from it keeps gain and offset apart.
NEUTRAL_COSINE = 0.4


@dataclass(frozen=True)
class NearestOptions:
    slots: int
    prototype_size: int
    initial_gain: float


class NearestHead(PrototypeHead):
    centre: Tensor | None
    whitening: Tensor | None
    chance: Tensor | None
    """These three are what `fit_whitening` returns."""
    added_rows: Tensor | None
    """The rows of the added prototypes. Their vectors in `prototypes` serve only for display."""
    added_directions: Tensor | None
    """For each of them, its unit vector in the whitened space."""
    added_scales: Tensor | None
    """For each of them, its own gain and bias."""
    late_buffers = (
        *PrototypeHead.late_buffers,
        *("centre", "whitening", "chance", "added_rows", "added_directions", "added_scales"),
    )

    def __init__(
        self,
        size: int,
        label_count: int,
        multi_label: bool,
        dropout: float,
        options: NearestOptions,
    ) -> None:
        prototypes = torch.randn(label_count, options.slots, options.prototype_size)
        super().__init__(
            size,
            functional.normalize(prototypes, dim=-1),
            dropout,
            pooling="max" if multi_label else "mean",
            exclusive=not multi_label,
        )
        # Until it is seeded, each label has one prototype.
        self.active[:, 1:] = False
        self.log_gain = nn.Parameter(torch.full((label_count,), options.initial_gain).log())
        self.initial_gain = options.initial_gain
        self.offset = nn.Parameter(torch.zeros(label_count))

    def forward(self, vectors: Tensor, layout: Layout) -> Scores:
        logits, similarity, cited, cosines = self.match(vectors)
        clauses = centred(logits, self.exclusive)
        return Scores(
            clauses,
            *self.pool(clauses, layout),
            bias=self.logits(similarity.new_zeros(len(self.active))),
            cited=cited,
            similarity=similarity,
            cosines=cosines if self.training else None,
        )

    def logits(self, similarity: Tensor) -> Tensor:
        return centred(self._uncentred(similarity), self.exclusive)

    def learned(self) -> Tensor:
        if self.added_rows is None:
            return self.active
        return self.active.flatten().index_fill(0, self.added_rows, False).view_as(self.active)

    def match(self, vectors: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """By clause and label: the uncentred logit, its prototype's cosine and row, all cosines."""
        units = self.unit_vectors(vectors)
        cosines = self.cosines(units, self.learned())
        similarity, slot = cosines.max(-1)
        labels, slots = self.active.shape
        cited = slot + slots * torch.arange(labels, device=slot.device)
        logits = self._uncentred(similarity)
        if self.disabled is not None:
            logits = self._silenced(logits, self.claims(units)[1])
        if self.added_rows is not None:
            self._match_added(vectors, logits, similarity, cited)
        return logits, similarity, cited, cosines

    @torch.no_grad()
    def shift_biases(self, shifts: Tensor) -> None:
        shifts = shifts.to(self.offset)
        self.offset.add_(shifts)
        if self.added_rows is not None and self.added_scales is not None:
            self.added_scales[:, 1] += shifts[self.added_rows // self.active.shape[1]]

    @torch.no_grad()
    def soften(self, gain: float) -> None:
        """Scales the logits down to this gain. None changes its sign or, in a softmax, its rank."""
        gains = self.log_gain.exp()
        factor = (gain / (gains.max() if self.exclusive else gains)).clamp(max=1)
        self.log_gain.add_(factor.log())
        self.offset.mul_(factor)

    def _uncentred(self, similarity: Tensor) -> Tensor:
        return self.log_gain.exp() * (similarity - NEUTRAL_COSINE) + self.offset

    def _silenced(self, logits: Tensor, claimed: Tensor) -> Tensor:
        """Where labels compete, a silenced clause does no more for its label than for the rest."""
        ceiling = torch.full_like(logits, SILENT_LOGIT)
        if self.exclusive:
            known = logits.isfinite()
            own = logits.masked_fill(~known, 0)
            rivals = (known.sum(-1, keepdim=True) - 1).clamp(min=1)
            ceiling = (own.sum(-1, keepdim=True) - own) / rivals
        return torch.where(claimed, logits.minimum(ceiling), logits)

    def _match_added(
        self, vectors: Tensor, logits: Tensor, similarity: Tensor, cited: Tensor
    ) -> None:
        """Lets each added prototype take over wherever it gives its label a higher logit."""
        assert self.centre is not None and self.whitening is not None
        assert self.added_rows is not None and self.added_directions is not None
        assert self.added_scales is not None
        cosines = whitened_units(vectors, self.centre, self.whitening) @ self.added_directions.T
        offers = cosines * self.added_scales[:, 0] + self.added_scales[:, 1]
        for place, row in enumerate(self.added_rows.tolist()):
            column = row // self.active.shape[1]
            wins = offers[:, place] > logits[:, column]
            for matrix, new in (logits, offers[:, place]), (similarity, cosines[:, place]):
                matrix[:, column] = torch.where(wins, new, matrix[:, column])
            cited[:, column].masked_fill_(wins, row)


def evidence_clauses(scores: Scores, targets: Targets, layout: Layout) -> tuple[Tensor, Tensor]:
    """For each gold label of each document: its evidence clause, and the label."""
    owner, count = layout.document_of_clause, layout.document_count
    best = argmax_by(eligible_logits(scores, targets, layout).detach(), owner, count)
    documents, labels = targets.documents.nonzero(as_tuple=True)
    return best[documents, labels], labels


def is_evidence(scores: Scores, targets: Targets, layout: Layout) -> Tensor:
    """The same by clause and label, which a GPU can give without making the host wait."""
    owner, count = layout.document_of_clause, layout.document_count
    best = is_largest_by(eligible_logits(scores, targets, layout).detach(), owner, count)
    return best & (targets.documents[owner] > 0)


def eligible_logits(scores: Scores, targets: Targets, layout: Layout) -> Tensor:
    """Evidence is the best-scoring clause, among those with a span for the label if any has."""
    outside_spans = targets.located[layout.document_of_clause] & (targets.clauses == 0)
    return scores.clauses.masked_fill(outside_spans, -torch.inf)
