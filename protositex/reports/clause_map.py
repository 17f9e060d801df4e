"""Lays out prototypes, and the clauses that they decided, so that the similar lie close."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from protositex.reports.cards import Card
from protositex.reports.quoting import Quote
from protositex.reports.survey import Decision

MOST_LABELS = 10
MOST_CLAUSES = 400
MOST_PROTOTYPES = 100
ITERATIONS = 60
# Of the SVG, and the border within it that is left for names.
SIZE = np.array([960, 540])
BORDER = 50
NAME_HEIGHT = 20
NAME_WIDTH = 110

Point = tuple[float, float]


@dataclass(frozen=True)
class ClauseMap:
    clauses: list[tuple[Point, Decision, str | None]]
    """Each with its quote, if it may be shown."""
    prototypes: list[tuple[Point, Card]]
    names: dict[str, Point]


def clause_map(
    cards: Sequence[Card], decisions: Sequence[Decision], quote: Quote
) -> ClauseMap | None:
    """Of the labels that were predicted most. None if there is too little to lay out."""
    counts = Counter(decision.label for decision in decisions)
    labels = [label for label, _ in counts.most_common(MOST_LABELS)]
    drawn: list[Decision] = []
    for label in labels:
        own = [decision for decision in decisions if decision.label == label]
        drawn += random.Random(0).sample(own, min(len(own), MOST_CLAUSES // len(labels)))
    relevant = [card for card in cards if card.prototype.label in (*labels, None)]
    shown = sorted(relevant, key=lambda card: -card.in_validation)[:MOST_PROTOTYPES]
    if not shown or len(drawn) < 2:
        return None

    clause_vectors = [one.vector for one in drawn if one.vector is not None]
    places = _lay_out(np.stack([*clause_vectors, *(card.vector for card in shown)]))
    points = [(x, y) for x, y in places.round(1).tolist()]
    quotes = [quote(one.document, one.start, one.end) for one in drawn]
    owners = np.array([labels.index(decision.label) for decision in drawn])
    clusters = {label: places[: len(drawn)][owners == at] for at, label in enumerate(labels)}
    return ClauseMap(
        list(zip(points, drawn, quotes, strict=False)),
        list(zip(points[len(drawn) :], shown, strict=True)),
        _place_names(clusters),
    )


def _lay_out(vectors: np.ndarray) -> np.ndarray:
    """Multidimensional scaling of cosine distances, from the principal components."""
    # Imported on use: it takes a second, and every training worker imports this module.
    from sklearn.manifold import smacof

    vectors = vectors.astype(float)
    # The floor keeps equal clauses apart, so that each can be pointed at.
    distances = np.maximum(1 - vectors @ vectors.T, 0.02) * (1 - np.eye(len(vectors)))
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    start = np.random.default_rng(0).normal(0, 1e-3, (len(vectors), 2)) + (left * sizes)[:, :2]
    places, _ = smacof(distances, init=start, n_init=1, max_iter=ITERATIONS)
    unit = (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    return np.asarray(BORDER + unit * (SIZE - 2 * BORDER))


def _place_names(clusters: dict[str, np.ndarray]) -> dict[str, Point]:
    """Just above each cluster, and moved down if another name is there."""
    names: dict[str, Point] = {}
    for label, points in clusters.items():
        # The middle of a label with two themes may be empty, so its most central clause is taken.
        spread = np.linalg.norm(points[:, None] - points, axis=-1).sum(1)
        x, y = points[spread.argmin()] - (0, NAME_HEIGHT)
        while any(abs(x - a) < NAME_WIDTH and abs(y - b) < NAME_HEIGHT for a, b in names.values()):
            y += NAME_HEIGHT
        names[label] = (round(float(x), 1), round(float(y), 1))
    return names
