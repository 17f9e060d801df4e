"""Times `default` to the best validation macro-F1 that `baseline` reaches, beside the baseline."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.command import exit_after, make_parser, markdown, percent, publish
from benchmarks.sets import read_set, without_spans
from protositex import UserError, train
from protositex.data.splits import Splits
from protositex.training.events import Evaluated, Event, Stepped
from protositex.training.settings import read_settings

# Seconds since the first step, the step, and macro-F1.
Point = tuple[float, int, float]


def learning_curve(splits: Splits, **settings: Any) -> list[Point]:
    """Seeding, clustering and evaluations are on the clock."""
    started: list[float] = []
    points = []

    def report(event: Event) -> None:
        if isinstance(event, Stepped) and not started:
            started.append(time.perf_counter())
        elif isinstance(event, Evaluated):
            score = event.measures["overall"]["macro_f1"]
            points.append((time.perf_counter() - started[0], event.step, score))

    train(without_spans(splits.train), validation=splits.validation, report=report, **settings)
    return points


def first_to_reach(points: Sequence[Point], score: float) -> Point | None:
    return next((point for point in points if point[2] >= score), None)


def main(argv: Sequence[str]) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--set", required=True, help="the name of the set to train on")
    parser.add_argument("--encoder", required=True)
    parser.add_argument("--baseline", type=Path, help="a config with the baseline's best settings")
    parser.add_argument("--out", type=Path, help="also write the curves to this JSON file")
    arguments = parser.parse_args(argv)
    if arguments.test:
        raise UserError("a run is watched on validation alone. Leave --test out.")
    splits = read_set(arguments.data, arguments.set)
    tuned = read_settings(arguments.baseline) if arguments.baseline else {}
    # Whichever came first would otherwise pay for the imports and for starting the device.
    learning_curve(splits, encoder=arguments.encoder, steps=5)
    curves = {
        "baseline": learning_curve(splits, encoder=arguments.encoder, recipe="baseline", **tuned),
        "default": learning_curve(splits, encoder=arguments.encoder),
    }
    best = max(score for _, _, score in curves["baseline"])
    rows = []
    for recipe, points in curves.items():
        point = first_to_reach(points, best)
        reached = [f"{point[0]:.1f}", point[1]] if point else ["never", "never"]
        rows.append([recipe, *reached, percent(max(score for _, _, score in points))])
    header = ["Recipe", f"Seconds to {percent(best)}", "Step", "Best macro-F1"]
    publish(arguments, markdown(header, rows), curves)


if __name__ == "__main__":
    exit_after(main)
