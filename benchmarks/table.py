"""Sums finished runs up, as figures and as Markdown."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from benchmarks.cells import CHOSEN_BY, Cell
from benchmarks.command import markdown, percent
from benchmarks.plan import BASELINE
from benchmarks.runs import CODE
from benchmarks.significance import LEVEL, Ranking, rank
from protositex.evaluation.names import EVIDENCE

Entry = dict[str, Any]

ACCURACY = ("macro_f1", "weighted_f1", "accuracy", "balanced_accuracy", "one_minus_hamming_loss")
COUNTS = ("prototypes", "unused_prototypes", "duplicate_prototypes")


def summarise(cells: Sequence[Cell], split: str, stale: Collection[Path]) -> dict[str, Any]:
    entries = [_entry(cell, split, stale) for cell in cells]
    baselines = {one["row"]: one["mean"] for one in entries if one["recipe"] == BASELINE}
    for one in entries:
        if one["recipe"] != BASELINE and one["mean"] and (other := baselines.get(one["row"])):
            one["points_over_baseline"] = 100 * (one["mean"][CHOSEN_BY] - other[CHOSEN_BY])
    return {"split": split, "code": CODE, "cells": entries, "ranking": _ranking(entries)}


def _entry(cell: Cell, split: str, stale: Collection[Path]) -> Entry:
    """A cell has figures only once all its seeds have: a mean of the first to finish misleads."""
    runs, choice = cell.chosen(), cell.choice()
    by_seed = [figures for run in runs if (figures := run.figures(split))]
    by_seed = by_seed if len(by_seed) == len(runs) else []
    names = [name for own in by_seed[:1] for name in own if all(name in one for one in by_seed)]
    series = {name: [one[name] for one in by_seed] for name in names}
    of_models = [run.figures("validation") or {} for run in runs] if by_seed else []
    return {
        "row": cell.row,
        "set": cell.trials[0].data.name,
        "recipe": cell.recipe,
        "seeds": [run.config.seed for run in cell.runs[0]],
        "candidates": cell.candidates,
        "validation_scores": cell.scores(),
        "chosen": None if choice is None else cell.candidates[choice],
        "runs": [str(run.folder) for run in runs],
        "stale": any(run.folder in stale for run in (*cell.trials, *runs)),
        "by_seed": series,
        "mean": {name: fmean(values) for name, values in series.items()},
        "spread": {name: stdev(values) for name, values in series.items() if len(values) > 1},
        "models": [
            {name: own[name] for name in ("best_step", "steps", *COUNTS) if name in own}
            for own in of_models
        ],
    }


def _ranking(entries: Sequence[Entry]) -> Ranking | None:
    """Blocks must be independent, so a set counts once however many rows it has."""
    if not all(one["mean"] for one in entries):
        return None
    recipes = list(dict.fromkeys(one["recipe"] for one in entries))
    one_set = len({one["set"] for one in entries}) == 1
    blocks: dict[object, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for one in entries:
        for seed, score in zip(one["seeds"], one["by_seed"][CHOSEN_BY], strict=True):
            blocks[seed if one_set else one["set"]][one["recipe"]].append(score)
    scores = [[fmean(block[recipe]) for recipe in recipes] for block in blocks.values()]
    return rank(np.array(scores), recipes)


def as_markdown(summary: dict[str, Any], title: str) -> str:
    entries = summary["cells"]
    explained = [one for one in entries if one["models"] and COUNTS[0] in one["models"][0]]
    parts = [
        f"# {title}, on the {summary['split']} splits",
        "Percent: the mean ± the standard deviation over seeds. A cell with – is unfinished, or "
        f"the measure does not apply. The code's digest is {summary['code']}.",
        markdown(
            ["Row", "Recipe", "Seeds", "Points over baseline", *ACCURACY],
            (
                [*_named(one), len(one["seeds"]), _points(one), *_figures(one, ACCURACY)]
                for one in entries
            ),
        ),
        "## Evidence",
        "In brackets: as many clauses at random. The counts are by seed.",
        markdown(
            ["Row", "Recipe", *EVIDENCE, *COUNTS],
            ([*_named(one), *_figures(one, EVIDENCE), *_counts(one, COUNTS)] for one in explained),
        ),
        "## Settings chosen on validation",
        markdown(
            ["Row", "Recipe", "Candidates' macro-F1", "Chosen", "Best step", "Steps taken"],
            (
                [*_named(one), *_choice(one), *_counts(one, ("best_step", "steps"))]
                for one in entries
            ),
        ),
        "## Friedman and Nemenyi tests",
        *_tests(summary["ranking"]),
    ]
    if any(one["stale"] for one in entries):
        parts.insert(2, "† Kept from other code or data than the present.")
    return "\n\n".join(parts)


def _named(entry: Entry) -> list[str]:
    return [entry["row"], entry["recipe"] + (" †" if entry["stale"] else "")]


def _points(entry: Entry) -> str:
    return f"{entry['points_over_baseline']:+.1f}" if "points_over_baseline" in entry else "–"


def _figures(entry: Entry, names: Sequence[str]) -> list[str]:
    mean, spread = entry["mean"], entry["spread"]
    return [
        percent(mean.get(name))
        + (f" ± {percent(spread[name])}" if name in spread else "")
        + (f" ({percent(mean[f'{name}_random'])})" if f"{name}_random" in mean else "")
        for name in names
    ]


def _counts(entry: Entry, names: Sequence[str]) -> list[str]:
    return [", ".join(str(one[name]) for one in entry["models"]) or "–" for name in names]


def _choice(entry: Entry) -> list[str]:
    chosen = entry["chosen"]
    settings = "–" if chosen is None else ", ".join(f"{key}: {chosen[key]}" for key in chosen)
    return [", ".join(map(percent, entry["validation_scores"])), settings or "the defaults"]


def _tests(ranking: Ranking | None) -> list[str]:
    if ranking is None:
        return [
            "Not made. They need every cell, two recipes that are not all tied, and two sets "
            "(or, on one set, two seeds)."
        ]
    ranks = ranking["mean_ranks"]
    return [
        f"On macro-F1, over {ranking['blocks']} blocks: χ² = {ranking['friedman_statistic']:.2f}, "
        f"p = {ranking['friedman_p']:.3g}. If p is below {LEVEL}, recipes differ whose mean ranks "
        f"are more than {ranking['critical_difference']:.2f} apart. Nemenyi's p for each pair:",
        markdown(
            ["Recipe", "Mean rank", *ranks],
            (
                [recipe, f"{ranks[recipe]:.2f}", *(f"{chance:.3f}" for chance in row.values())]
                for recipe, row in ranking["nemenyi_p"].items()
            ),
        ),
    ]
