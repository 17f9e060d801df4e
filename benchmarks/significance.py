"""The Friedman test, and Nemenyi's for each pair, on a score by block and recipe."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import stats

LEVEL = 0.05


class Ranking(TypedDict):
    blocks: int
    friedman_statistic: float
    friedman_p: float
    mean_ranks: dict[str, float]
    """The best is 1."""
    critical_difference: float
    nemenyi_p: dict[str, dict[str, float]]


def rank(scores: np.ndarray, recipes: Sequence[str]) -> Ranking | None:
    """None where the test is undefined: under two blocks, or nothing but ties."""
    blocks, count = scores.shape
    if blocks < 2 or not np.ptp(scores, axis=1).any():
        return None
    by_block = stats.rankdata(-scores, axis=1)
    ranks, middle = by_block.mean(0), (count + 1) / 2
    # SciPy's test refuses two recipes.
    between, in_all = np.square(ranks - middle).sum(), np.square(by_block - middle).sum()
    statistic = (count - 1) * blocks**2 * between / in_all
    scale = np.sqrt(count * (count + 1) / (12 * blocks))
    spread = stats.studentized_range(count, np.inf)
    chances = spread.sf(np.abs(ranks[:, None] - ranks) / scale)
    overall = stats.chi2.sf(statistic, count - 1)
    if count == 2:
        # Both are then the sign test, which on so few blocks must be exact.
        wins = (by_block == 1).sum(0)
        overall = chances[0, 1] = chances[1, 0] = stats.binomtest(wins[0], wins.sum()).pvalue
    return Ranking(
        blocks=blocks,
        friedman_statistic=float(statistic),
        friedman_p=float(overall),
        mean_ranks=dict(zip(recipes, ranks.tolist(), strict=True)),
        critical_difference=float(spread.isf(LEVEL) * scale),
        nemenyi_p={
            recipe: dict(zip(recipes, row, strict=True))
            for recipe, row in zip(recipes, chances.tolist(), strict=True)
        },
    )
