"""What the two prototype heads share: the space in which clauses meet prototypes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from protositex.model.scores import Head, Pooling


class PrototypeHead(Head):
    """Holds prototypes as `[groups, slots, size]`: a group per label, or one for all labels."""

    mean: Tensor
    spread: Tensor
    active: Tensor
    """By group and slot: whether the slot holds a prototype."""
    seeded: Tensor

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

    def cosines(self, units: Tensor) -> Tensor:
        """`[clauses, groups, slots]`, with minus infinity for an empty slot."""
        cosines = torch.einsum("cd,gsd->cgs", units, self.unit_prototypes())
        return cosines.masked_fill(~self.active, -torch.inf)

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
