"""The description from which a head is built, in training and when a model is loaded."""

from dataclasses import dataclass

from protositex.data.tokenise import Segmenting
from protositex.model.attention_head import AttentionHead, AttentionOptions
from protositex.model.baseline_head import BaselineHead
from protositex.model.nearest_head import NearestHead, NearestOptions
from protositex.model.scores import Head
from protositex.pair.head import PairHead, PairOptions


@dataclass(frozen=True)
class ModelSpec:
    """With none of `nearest`, `attention` and `pair`, the head is the baseline's."""

    labels: list[str]
    multi_label: bool
    segmenting: Segmenting
    nearest: NearestOptions | None = None
    attention: AttentionOptions | None = None
    pair: PairOptions | None = None

    @property
    def has_prototypes(self) -> bool:
        return self.nearest is not None or self.attention is not None


def build_head(spec: ModelSpec, size: int, dropout: float = 0.0) -> Head:
    common = (size, len(spec.labels), spec.multi_label, dropout)
    if spec.nearest:
        return NearestHead(*common, spec.nearest)
    if spec.attention:
        return AttentionHead(*common, spec.attention)
    if spec.pair:
        return PairHead(size, spec.multi_label, dropout)
    return BaselineHead(*common)
