"""From logits to scores and decisions, and the fitting of the thresholds between them."""

import numpy as np
from scipy import special
from scipy.ndimage import gaussian_filter1d

GRID = np.linspace(-8, 8, 161)
# Smoothing the F1 curve (by this many grid points) picks a plateau and not a lucky spike.
SMOOTHING = 5
FEWEST_FOR_OWN_THRESHOLD = 30


def probabilities(logits: np.ndarray, exclusive: bool) -> np.ndarray:
    """Scores from 0 to 1. A blank document, whose logits are minus infinity, scores 0."""
    if not exclusive:
        return np.asarray(special.expit(logits))
    real = np.isfinite(logits)
    return np.asarray(special.softmax(np.where(real, logits, 0), axis=-1) * real)


def decide(scores: np.ndarray, thresholds: np.ndarray | None) -> np.ndarray:
    """Every label that reaches its threshold; with no thresholds, the best label."""
    if thresholds is None:
        chosen = np.arange(scores.shape[1]) == scores.argmax(-1, keepdims=True)
    else:
        chosen = scores >= thresholds
    return np.asarray(chosen & (scores > 0))


def fit_thresholds(logits: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """The score that maximises each label's F1. A rare label takes the one best for macro-F1."""
    curves = np.stack([_f1_curve(*columns) for columns in zip(logits.T, gold.T, strict=True)])
    positives = gold.sum(0)
    shared = _best_point(curves[positives > 0].sum(0), len(gold))
    has_own = np.minimum(positives, len(gold) - positives) >= FEWEST_FOR_OWN_THRESHOLD
    points = [
        _best_point(curve, len(gold)) if own else shared
        for curve, own in zip(curves, has_own, strict=True)
    ]
    return np.asarray(special.expit(points))


def _f1_curve(logits: np.ndarray, gold: np.ndarray) -> np.ndarray:
    predicted = len(logits) - np.searchsorted(np.sort(logits), GRID)
    hits = gold.sum() - np.searchsorted(np.sort(logits[gold]), GRID)
    return np.asarray(2 * hits / np.maximum(predicted + gold.sum(), 1))


def _best_point(curve: np.ndarray, documents: int) -> float:
    # The small pull settles ties, and near ties, in favour of a score of one half.
    smoothed = gaussian_filter1d(curve, SMOOTHING, mode="nearest")
    # So few documents say nothing of scores closer to 0 or 1 than one in their number.
    within_reach = np.abs(GRID) <= np.log(documents)
    return float(GRID[np.argmax(np.where(within_reach, smoothed - 1e-3 * np.abs(GRID), -np.inf))])
