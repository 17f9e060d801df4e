"""What the loop tells its caller as it runs."""

from collections.abc import Callable
from dataclasses import dataclass

from protositex.evaluation.accuracy import Measures
from protositex.explain.prototypes import Prototype
from protositex.places import Place


@dataclass(frozen=True)
class Notice:
    """A sentence for the user."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Stepped:
    """`step` classification steps are done. Metrics are named `phase/term`."""

    step: int
    metrics: dict[str, float]
    seconds_left: float | None


@dataclass(frozen=True)
class Evaluated:
    step: int
    measures: Measures
    prototypes: list[Prototype]


@dataclass(frozen=True)
class Checkpointed:
    """A checkpoint is complete, and `kept` are all that remain."""

    kept: list[Place]


Event = Notice | Stepped | Evaluated | Checkpointed
Report = Callable[[Event], None]
