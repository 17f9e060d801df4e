"""Chooses the pairs of a step. It draws for the whole step, so the workers have no say in it."""

import numpy as np

MOST_LABELS_IN_A_STEP = 256
# Beside the hard ones, so that a pair of unrelated words is not new to the model.
EASY_NEGATIVES = 1


def labels_of_step(gold: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The columns of all labels that the step's texts have, and of as many others as fit."""
    present = gold.any(0)
    ranked = np.argsort(generator.random(gold.shape[1]) - present)
    return np.sort(ranked[: max(MOST_LABELS_IN_A_STEP, present.sum())])


def paper_pairs(gold: np.ndarray, negatives: int, generator: np.random.Generator) -> np.ndarray:
    """How often each text meets each label: its own, N wrong labels, and N wrong texts for its own.

    The wrong texts are others of the step, which is itself a random draw from the training split.
    """
    counts = gold.astype(np.int64) + _best(generator.random(gold.shape), ~gold, negatives)
    _, own = gold.nonzero()
    wrong_texts = _best(generator.random((len(own), len(gold))), ~gold.T[own], negatives)
    np.add.at(counts.T, own, wrong_texts)
    return np.asarray(counts)


def hard_pairs(
    gold: np.ndarray, similar: np.ndarray, negatives: int, noise: np.ndarray
) -> np.ndarray:
    """A text's own labels, N wrong ones drawn by their similarity, and a few drawn evenly.

    `noise` is two Gumbel matrices: the best of noisy logits are a draw from their softmax.
    """
    chosen = gold | _best(similar + noise[0], ~gold, negatives)
    return np.asarray((chosen | _best(noise[1], ~chosen, EASY_NEGATIVES)).astype(np.int64))


def _best(values: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    """Marks the largest allowed values of each row."""
    columns = np.argsort(np.where(allowed, -values, np.inf), axis=1)[:, :count]
    marks = np.zeros_like(allowed)
    np.put_along_axis(marks, columns, True, axis=1)
    return np.asarray(marks & allowed)
