"""The measures that can be an objective or a floor. This module imports nothing heavy."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from protositex.errors import UserError, suggest_nearest

if TYPE_CHECKING:
    from protositex.evaluation.accuracy import Measures

OVERALL = (
    "macro_f1",
    "micro_f1",
    "weighted_f1",
    "accuracy",
    "balanced_accuracy",
    "one_minus_hamming_loss",
    "calibration_error",
)
EVIDENCE = ("pointing", "clause_f1", "exemplar_agreement", "sufficiency", "comprehensiveness")
PROTOTYPES = ("coverage", "contrastivity", "centred_kernel_alignment", "fidelity", "unused")
MEASURES = (*OVERALL, *EVIDENCE, *PROTOTYPES)

# These come only from `evaluate(..., evidence=True)`, and only for a model with prototypes.
NEEDS_EVIDENCE = frozenset((*EVIDENCE, *PROTOTYPES))
NEEDS_SPANS = frozenset(("pointing", "clause_f1"))
NEEDS_TRAINING = frozenset(("exemplar_agreement",))
NEEDS_REREADING = frozenset(("sufficiency", "comprehensiveness"))
LOWER_IS_BETTER = frozenset(("calibration_error", "unused"))

# Predicted labels on which sufficiency and comprehensiveness are measured.
LABELS_REREAD = 1000


def flat(measures: Measures) -> dict[str, float]:
    """Every figure that is not of one label, by name, with the `_random` companions."""
    return {**measures["overall"], **measures.get("evidence", {}), **measures.get("prototypes", {})}


def parse_floors(entries: Iterable[str]) -> dict[str, float]:
    """From `sufficiency=95` or `sufficiency=0.95`. Where lower is better, it is a ceiling."""
    floors = {}
    for entry in entries:
        name, _, written = (part.strip() for part in entry.partition("="))
        try:
            value = float(written.removesuffix("%"))
        except ValueError:
            value = math.nan
        if not 0 <= value <= 100:
            raise UserError(
                f"cannot read the floor {entry!r}. Write a measure and a percentage or a "
                "fraction, such as sufficiency=95 or sufficiency=0.95."
            )
        if name not in MEASURES:
            raise UserError(f"there is no measure {name!r}. {suggest_nearest(name, MEASURES)}")
        if name in floors:
            raise UserError(f"{name} has two floors. Give one.")
        is_percent = value > 1 or written.endswith("%")
        if name in LOWER_IS_BETTER and value == 1 and not is_percent:
            raise UserError(f"{entry} would allow anything. For one percent, write {name}=1%.")
        floors[name] = value / 100 if is_percent else value
    return floors


def shortfalls(measures: Measures, floors: Mapping[str, float]) -> dict[str, float]:
    """By how much each missed floor is missed. A measure that is absent misses by the whole 1."""
    found = flat(measures)
    missed = {}
    for name, floor in floors.items():
        sign = -1 if name in LOWER_IS_BETTER else 1
        gap = sign * (floor - found[name]) if name in found else 1.0
        # A score equal to its floor must not miss it by a rounding error.
        if gap > 1e-9:
            missed[name] = gap
    return missed
