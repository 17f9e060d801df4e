"""What a run is judged by: its objective and its floors. This module imports nothing heavy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from protositex.data.documents import Document
from protositex.errors import UserError
from protositex.evaluation import names
from protositex.training.config import Config

if TYPE_CHECKING:
    from protositex.evaluation.accuracy import Measures


def judged_by(config: Config) -> set[str]:
    return {config.objective, *(config.floor or ())}


def check_measurable(config: Config, validation: Sequence[Document]) -> None:
    for name in sorted(judged_by(config)):
        if name in names.NEEDS_EVIDENCE and config.recipe in ("baseline", "pair"):
            raise UserError(
                f"a {config.recipe} model has no {name}. Change --objective, --floor or --recipe."
            )
        if name in names.NEEDS_SPANS and not any(one.spans for one in validation):
            raise UserError(
                f"{name} is measured against spans, and no validation row has any. Add some, or "
                "change --objective or --floor."
            )


def merit(measures: Measures, config: Config) -> float:
    """Higher is better: from 0 to 1 where the floors are met, and else minus the shortfall."""
    if missed := names.shortfalls(measures, config.floor or {}):
        return -sum(missed.values())
    value = names.flat(measures).get(config.objective)
    if value is None:
        return 0.0
    return 1 - value if config.objective in names.LOWER_IS_BETTER else value


def needs_evidence(config: Config) -> bool:
    return not names.NEEDS_EVIDENCE.isdisjoint(judged_by(config))
