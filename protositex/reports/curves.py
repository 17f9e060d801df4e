"""Turns a run's history into charts, one for each phase, of a bounded number of points."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

PHASES = {
    "warm_up": "Warm-up loss",
    "classification": "Classification loss",
    "clustering": "Clustering loss",
    "validation": "Validation scores",
}
MOST_POINTS = 60
# Of the plotted area, in the units of the SVG.
WIDTH, HEIGHT = 320, 150


@dataclass(frozen=True)
class Line:
    name: str
    points: list[tuple[float, float]]
    last: float


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    first_step: int
    last_step: int
    ticks: list[tuple[float, str]]
    """Heights, with the values there."""


def charts(history: Sequence[Mapping[str, float]]) -> list[Chart]:
    series: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in history:
        for key, value in row.items():
            phase, _, name = key.partition("/")
            # A further slash marks a score of one label, of which there may be thousands.
            if phase in PHASES and "/" not in name and math.isfinite(value):
                series[phase][name].append((row["step"], value))
    return [_chart(title, series[phase]) for phase, title in PHASES.items() if phase in series]


def _chart(title: str, series: Mapping[str, list[tuple[float, float]]]) -> Chart:
    steps = [step for own in series.values() for step, _ in (own[0], own[-1])]
    first, last = min(steps), max(steps)
    names = sorted(series, key=lambda name: name not in ("total", "macro_f1"))
    averaged = {name: _averaged(series[name]) for name in names}
    values = np.concatenate([points[:, 1] for points in averaged.values()])
    ticks = _round_ticks(values.min(), values.max())

    def x(step: float) -> float:
        return round(WIDTH * ((step - first) / (last - first) if last > first else 0.5), 1)

    def y(value: float) -> float:
        return round(HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 1)

    lines = [
        Line(name, [(x(step), y(value)) for step, value in points.tolist()], points[-1, 1])
        for name, points in averaged.items()
    ]
    return Chart(title, lines, int(first), int(last), [(y(tick), f"{tick:.3g}") for tick in ticks])


def _averaged(points: list[tuple[float, float]]) -> np.ndarray:
    runs = np.array_split(np.array(points, float), min(len(points), MOST_POINTS))
    return np.stack([run.mean(0) for run in runs])


def _round_ticks(lowest: float, highest: float) -> list[float]:
    """Up to six round values that enclose the range."""
    rough = (highest - lowest or abs(highest) or 1) / 4
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    first = math.floor(lowest / gap)
    return [gap * count for count in range(first, max(math.ceil(highest / gap), first + 1) + 1)]
