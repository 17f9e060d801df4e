"""What a search may vary: the loss weights on their simplexes, and any setting in a YAML file."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from protositex.data.documents import Columns
from protositex.errors import UserError
from protositex.training.config import Config
from protositex.training.settings import read_settings

Settings = dict[str, Any]
Configure = Callable[[Mapping[str, Any]], Config]

PAPER_WEIGHTS = {"alphas": (0.01, 0.98, 0.01), "lambdas": (0.6, 0.2, 0.2)}
# All trials read the data alike, and are judged alike.
SAME_IN_ALL_TRIALS = {*Columns.model_fields, "floor", "objective", "start_from", "task"}
FORMS = "Give a list of values, such as [4, 8], or a range, such as {low: 0, high: 0.2}."


@dataclass(frozen=True)
class Simplex:
    """Three weights that sum to 1, drawn as two numbers so that every point is as likely."""

    def distributions(self) -> list[BaseDistribution]:
        return [FloatDistribution(0, 1), FloatDistribution(0, 1)]

    def value(self, drawn: list[float]) -> Any:
        rest = math.sqrt(drawn[0])
        first, second = round(1 - rest, 3), math.floor(1000 * rest * drawn[1]) / 1000
        return [first, second, max(round(1 - first - second, 3), 0.0)]

    def drawn(self, value: Any) -> list[float] | None:
        rest = value[1] + value[2]
        return [min(rest**2, 1), value[1] / rest if rest else 0.5]


@dataclass(frozen=True)
class Choice:
    values: list[Any]

    def distributions(self) -> list[BaseDistribution]:
        # By number, since Optuna cannot choose among lists.
        return [CategoricalDistribution(range(len(self.values)))]

    def value(self, drawn: list[float]) -> Any:
        return self.values[int(drawn[0])]

    def drawn(self, value: Any) -> list[float] | None:
        return [self.values.index(value)] if value in self.values else None


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool

    def distributions(self) -> list[BaseDistribution]:
        if isinstance(self.low, int) and isinstance(self.high, int):
            return [IntDistribution(self.low, self.high, log=self.log)]
        return [FloatDistribution(self.low, self.high, log=self.log)]

    def value(self, drawn: list[float]) -> Any:
        rounded = drawn[0] if isinstance(drawn[0], int) else float(f"{drawn[0]:.3g}")
        return min(max(rounded, self.low), self.high)

    def drawn(self, value: Any) -> list[float] | None:
        return [value] if value is not None and self.low <= value <= self.high else None


Space = dict[str, Simplex | Choice | Range]


def count_trials(space: Space, fixed: Iterable[Settings]) -> float:
    """How many different trials there can be. Lists and whole numbers run out."""

    def size(own: Simplex | Choice | Range) -> float:
        if isinstance(own, Range) and isinstance(own.low, int):
            return own.high - own.low + 1
        return len(own.values) if isinstance(own, Choice) else math.inf

    outside = [
        one for one in fixed if any(own.drawn(one[key]) is None for key, own in space.items())
    ]
    return math.prod(map(size, space.values())) + len(outside)


def loss_weights(config: Config, has_spans: bool) -> tuple[Space, list[str]]:
    """The weights that can matter, and a word on those that cannot."""
    if config.recipe == "pair":
        own: Space = {"similarity_share": Range(0.0, 0.9, False), "negatives": Range(2, 10, False)}
        return own, ["A pair model has no alphas or lambdas, so its own two settings are searched."]
    if config.recipe == "baseline":
        return {}, ["The baseline has one loss, so alphas and lambdas are not searched."]
    idle = {}
    if not config.alternate:
        idle["alphas"] = "With no alternation there is no clustering loss"
    if not has_spans:
        idle["lambdas"] = "No training row has spans, so the levels have fixed weights"
    space: Space = {key: Simplex() for key in PAPER_WEIGHTS if key not in idle}
    return space, [f"{reason}: {key} are left out." for key, reason in idle.items()]


def first_points(space: Space, config: Config, defaults: Config) -> dict[str, Settings]:
    """The trials that come before any is drawn, by name. They change only the loss weights."""
    given = config.model_dump(mode="json")
    # A setting with one value in the space is fixed, in these trials too.
    kept = {
        key: own.values[0] if isinstance(own, Choice) and len(own.values) == 1 else given[key]
        for key, own in space.items()
    }
    weights = [key for key, own in space.items() if isinstance(own, Simplex)]
    sources = {"defaults": dict(defaults), "paper": PAPER_WEIGHTS, "given": given}
    points: dict[str, Settings] = {}
    for name, source in sources.items():
        point = kept | {key: list(source[key]) for key in weights}
        if point not in points.values():
            points[name] = point
    return points


def read_space(file: Path, configure: Configure) -> Space:
    """Checks each listed value, and each end of a range, as a setting."""
    space: Space = {}
    for key, entry in read_settings(file).items():
        if key in SAME_IN_ALL_TRIALS:
            raise UserError(f"{file}: {key} must be the same in all trials. Pass it as a flag.")
        try:
            space[key] = _dimension(entry, lambda value, key=key: _checked(key, value, configure))
        except UserError as error:
            raise UserError(f"{file}, under {key}: {error}") from None
    return space


def _checked(key: str, value: Any, configure: Configure) -> Any:
    return configure({key: value}).model_dump(mode="json")[key]


def _dimension(entry: Any, checked: Callable[..., Any]) -> Choice | Range:
    if isinstance(entry, list) and entry:
        values = [checked(value) for value in entry]
        return Choice([value for at, value in enumerate(values) if value not in values[:at]])
    if not isinstance(entry, dict) or entry.keys() - {"log"} != {"low", "high"}:
        raise UserError(f"cannot read {entry!r}. {FORMS}")
    low, high, log = checked(entry["low"]), checked(entry["high"]), entry.get("log", False)
    if {type(low), type(high)} - {int, float} or not isinstance(log, bool):
        raise UserError(f"a range takes two numbers, and log takes true or false. {FORMS}")
    if not low < high or (log and low <= 0):
        raise UserError("low must be less than high, and above 0 with `log: true`.")
    return Range(low, high, log)
