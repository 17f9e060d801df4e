"""What a promotion asks of a candidate."""

from dataclasses import dataclass, field

# The chance that each of the two statistical tests finds a model worse that is just as good.
LEVEL = 0.05
FEWEST_ROWS = 20


@dataclass(frozen=True)
class Rules:
    floors: dict[str, float] = field(default_factory=dict)
    retire: tuple[str, ...] = ()
    """The champion's labels that the candidate may lack."""
    tolerance: float = 0.02
    """The largest drop in macro-F1 that is put down to chance, however small the file."""
    most_seen: float = 0.25
    """The largest share of the file that may be left out because a model has seen it."""
