"""Whether two models differ on the same documents by more than chance explains.

Each argument is a 0/1 matrix, by document and label.
"""

import numpy as np

SEED = 0
RESAMPLES = 2000
RESAMPLES_AT_ONCE = 50
FEWEST_SWAPS = 10_000


def macro_f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    return float(_macro_f1(np.ones((1, len(gold)), np.float32), _counts(gold, predicted))[0])


def bootstrap_gains(gold: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The new model's gain in macro-F1 on each resample of the documents."""
    generator, size = np.random.default_rng(SEED), len(gold)
    before, after = _counts(gold, old), _counts(gold, new)
    gains = []
    for _ in range(RESAMPLES // RESAMPLES_AT_ONCE):
        draws = generator.integers(size, size=(RESAMPLES_AT_ONCE, size))
        weights = np.array([np.bincount(draw, minlength=size) for draw in draws], np.float32)
        gains.append(_macro_f1(weights, after) - _macro_f1(weights, before))
    return np.concatenate(gains)


def _counts(gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """What each document adds to the numerator, the denominator and the support of each F1."""
    return np.stack([2 * (gold & predicted), gold.astype(int) + predicted, gold]).astype(np.float32)


def _macro_f1(weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Over the labels that have gold rows, so that both models are averaged over the same ones."""
    hits, sizes, support = (weights @ counts).astype(float)
    return np.asarray((hits / sizes.clip(1)).sum(-1) / (support > 0).sum(-1).clip(1))


def chances_of_drop(gold: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each label, the p-value of its drop in F1, corrected for the number of labels.

    A permutation test: were the models equally good, each document on which they disagree could
    as well have gone the other way. Unlike a bootstrap, that holds for a label of few documents.
    """
    generator, tested = np.random.default_rng(SEED), max(int((old != new).any(0).sum()), 1)
    swaps = max(FEWEST_SWAPS, 100 * tested)
    chances = [
        _chance_of_drop(*columns, generator, swaps)
        for columns in zip(gold.T, old.T, new.T, strict=True)
    ]
    return np.array([min(chance * tested, 1.0) for chance in chances])


def _chance_of_drop(
    gold: np.ndarray, old: np.ndarray, new: np.ndarray, generator: np.random.Generator, swaps: int
) -> float:
    agreed, disputed = old & new, old != new
    sides = gold, ~gold
    right, wrong = ((agreed & side).sum() for side in sides)
    open_right, open_wrong = ((disputed & side).sum() for side in sides)

    def f1(hits: np.ndarray, slips: np.ndarray) -> np.ndarray:
        size = gold.sum() + right + wrong + hits + slips
        return np.asarray(2 * (right + hits) / np.maximum(size, 1))

    def gain(hits: np.ndarray, slips: np.ndarray) -> np.ndarray:
        return np.asarray(f1(hits, slips) - f1(open_right - hits, open_wrong - slips))

    observed = gain(*((disputed & new & side).sum() for side in sides))
    if observed >= 0:
        return 1.0
    by_chance = gain(*(generator.binomial(count, 0.5, swaps) for count in (open_right, open_wrong)))
    return float(((by_chance <= observed + 1e-12).sum() + 1) / (swaps + 1))
