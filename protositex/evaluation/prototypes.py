"""Measures of the prototypes. The paper names four of them; the definitions are ours."""

from collections.abc import Sequence

import torch
from torch import Tensor

from protositex.evaluation.claims import Claim, mean_of
from protositex.evaluation.rereading import Reader
from protositex.explain.prototypes import Prototype
from protositex.model.encoded import Encoded
from protositex.model.prototype_head import PrototypeHead
from protositex.model.scores import max_by


class Geometry:
    """Sums up how clauses lie among the prototypes, so that no clause vector need be kept."""

    def __init__(self, head: PrototypeHead) -> None:
        self.head = head
        self.prototypes = head.unit_prototypes().detach()[head.active]
        self.closest: list[float] = []
        # Moments of each clause's vector, followed by its cosine to each prototype.
        width = len(head.mean) + len(self.prototypes)
        self.clauses = 0
        self.sums = self.prototypes.new_zeros(width, dtype=torch.double)
        self.products = self.prototypes.new_zeros(width, width, dtype=torch.double)

    @torch.no_grad()
    def add(self, encoded: Encoded) -> None:
        cosines = self.head.unit_vectors(encoded.vectors) @ self.prototypes.T
        owner, count = encoded.layout.document_of_clause, encoded.layout.document_count
        closest = max_by(cosines, owner, count).amax(-1).clamp(0, 1).tolist()
        self.closest += [
            cosine for cosine, one in zip(closest, encoded.examples, strict=True) if one.labels
        ]
        joint = torch.cat([self.head.standardised(encoded.vectors), cosines], -1).double()
        self.clauses += len(joint)
        self.sums += joint.sum(0)
        self.products += joint.T @ joint

    def measures(self) -> dict[str, float | None]:
        return {
            "coverage": mean_of(self.closest),
            "contrastivity": _contrastivity(self.prototypes),
            "centred_kernel_alignment": self._alignment(),
        }

    def _alignment(self) -> float | None:
        """With linear kernels, it follows from the covariances alone."""
        centred = self.products - self.sums.outer(self.sums) / max(self.clauses, 1)
        size = len(self.head.mean)
        scale = centred[:size, :size].norm() * centred[size:, size:].norm()
        if scale < 1e-9:
            return None
        return min(float(centred[:size, size:].square().sum() / scale), 1.0)


def _contrastivity(prototypes: Tensor) -> float | None:
    if len(prototypes) < 2:
        return None
    nearest_other = (prototypes @ prototypes.T).fill_diagonal_(0).amax(-1).clamp(max=1)
    return float(1 - nearest_other.mean())


def by_citation(
    reader: Reader, claims: Sequence[Claim], prototypes: Sequence[Prototype]
) -> dict[str, float | None]:
    exemplars = {prototype.row: prototype.exemplars for prototype in prototypes}
    cited = [(claim.prototype, claim.label) for claim in claims if claim.prototype is not None]
    stand_ins = ((one.text, label) for row, label in cited for one in exemplars[row])
    used = {row for row, _ in cited}
    return {
        "fidelity": mean_of(reader.gives(stand_ins)),
        "unused": mean_of(row not in used for row in exemplars),
    }
