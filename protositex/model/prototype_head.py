"""What the two prototype heads share: the space in which clauses meet prototypes."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from protositex.explain.prototypes import Prototype
from protositex.model.scores import Head, Pooling

# What a clause scores for a label when a disabled prototype has claimed it.
SILENT_LOGIT = -20.0


class PrototypeHead(Head):
    """Holds prototypes as `[groups, slots, size]`: a group per label, or one for all labels."""

    mean: Tensor
    spread: Tensor
    active: Tensor
    """By group and slot: whether the slot holds a prototype."""
    seeded: Tensor

    # Finishing and editing set these. Until then they are None, and no part of a checkpoint.
    exemplar_vectors: Tensor | None
    """A unit vector for each exemplar, as it was read within its document."""
    exemplar_rows: Tensor | None
    """For each exemplar, the row of its prototype."""
    exemplar_documents: Tensor | None
    """For each exemplar, the `clause_key` of its whole document."""
    disabled: Tensor | None
    """By group and slot: an inactive prototype that still claims, and silences, its clauses."""
    late_buffers: tuple[str, ...] = (
        "exemplar_vectors",
        "exemplar_rows",
        "exemplar_documents",
        "disabled",
    )

    def __init__(
        self, size: int, prototypes: Tensor, dropout: float, pooling: Pooling, exclusive: bool
    ) -> None:
        super().__init__(pooling, exclusive)
        self.dropout = nn.Dropout(dropout)
        self.projection = nn.Linear(size, prototypes.shape[-1])
        self.prototypes = nn.Parameter(prototypes)
        # Fixed statistics: those of a batch would differ from worker to worker.
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        self.register_buffer("active", torch.ones(prototypes.shape[:2], dtype=torch.bool))
        self.register_buffer("seeded", torch.tensor(False))
        for name in self.late_buffers:
            self.register_buffer(name, None)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name in self.late_buffers:
            saved = state_dict.get(prefix + name)
            room = None if saved is None else torch.empty_like(saved, device=self.mean.device)
            setattr(self, name, room)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]
        # Every step asks, and on a GPU each asking would wait for the device.
        self.seeded = self.seeded.cpu()
        return self

    def standardise_on(self, vectors: Tensor) -> None:
        variance = vectors.var(0, correction=0)
        self.mean.copy_(vectors.mean(0))
        # Some encoders have constant dimensions, which must not be blown up.
        self.spread.copy_((variance + 0.05 * variance.median() + 1e-8).sqrt())

    def standardised(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.spread

    def project(self, vectors: Tensor) -> Tensor:
        projected: Tensor = self.projection(self.dropout(self.standardised(vectors)))
        return projected

    def unit_vectors(self, vectors: Tensor) -> Tensor:
        return functional.normalize(self.project(vectors), dim=-1)

    def unit_prototypes(self) -> Tensor:
        return functional.normalize(self.prototypes, dim=-1)

    def cosines(self, units: Tensor, slots: Tensor | None = None) -> Tensor:
        """`[clauses, groups, slots]`, with minus infinity outside `slots`, or the active ones."""
        cosines = torch.einsum("cd,gsd->cgs", units, self.unit_prototypes())
        return cosines.masked_fill(~(self.active if slots is None else slots), -torch.inf)

    def learned(self) -> Tensor:
        """By group and slot: the active prototypes that came from training."""
        return self.active

    def claims(self, units: Tensor) -> tuple[Tensor, Tensor]:
        """By clause and group: the nearest learned or disabled slot, and whether it is disabled."""
        disabled = torch.zeros_like(self.active) if self.disabled is None else self.disabled
        slot = self.cosines(units, self.learned() | disabled).argmax(-1)
        return slot, disabled[torch.arange(len(disabled), device=slot.device), slot]

    def own_cosines(self, units: Tensor, groups: Tensor) -> Tensor:
        """`[clauses, slots]`: each clause against the prototypes of its own group only."""
        cosines = torch.einsum("cd,csd->cs", units, self.unit_prototypes()[groups])
        return cosines.masked_fill(~self.active[groups], -torch.inf)

    @torch.no_grad()
    def replace_group(self, group: int, vectors: Tensor) -> None:
        """Makes `vectors` the group's only prototypes."""
        self.prototypes[group, : len(vectors)] = functional.normalize(vectors, dim=-1)
        self.active[group] = False
        self.active[group, : len(vectors)] = True

    def keep_exemplars(
        self, prototypes: Sequence[Prototype], units: Tensor, documents: Sequence[int]
    ) -> None:
        """Keeps what edits need of the exemplars of `prototypes`, given in their order."""
        rows = [one.row for one in prototypes for _ in one.exemplars]
        self.exemplar_vectors = units.half()
        self.exemplar_rows = torch.tensor(rows, dtype=torch.long, device=units.device)
        self.exemplar_documents = torch.tensor(documents, dtype=torch.long, device=units.device)

    def drop_prototypes(self, rows: Collection[int]) -> None:
        """Empties these slots of a finished head, and forgets their exemplars."""
        assert self.exemplar_rows is not None and self.exemplar_vectors is not None
        assert self.exemplar_documents is not None
        dropped = self.exemplar_rows.new_tensor(list(rows))
        self.active.view(-1)[dropped] = False
        kept = ~torch.isin(self.exemplar_rows, dropped)
        self.exemplar_rows = self.exemplar_rows[kept]
        self.exemplar_vectors = self.exemplar_vectors[kept]
        self.exemplar_documents = self.exemplar_documents[kept]
