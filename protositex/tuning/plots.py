"""Plots a search: the score over each simplex, and which settings mattered."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestRegressor

from protositex.evaluation.names import LOWER_IS_BETTER
from protositex.tuning.space import Simplex, Space
from protositex.tuning.trials import Trial, winner

TERMS = {
    "alphas": ("α1 proximity", "α2 balance, diversity", "α3 classification"),
    "lambdas": ("λ1 clause", "λ2 sentence", "λ3 document"),
}
CORNERS = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])
FEWEST_FOR_IMPORTANCE = 5


def plot_search(space: Space, trials: list[Trial], objective: str) -> Figure:
    found = [
        (trial, 100 * trial.best.measures[objective])
        for trial in trials
        if trial.status != "failed" and trial.best and objective in trial.best.measures
    ]
    scored, scores = [trial for trial, _ in found], np.array([score for _, score in found])
    simplexes = [key for key, own in space.items() if isinstance(own, Simplex)]
    figure = Figure(figsize=(5 * (len(simplexes) + 1), 4.6), layout="constrained")
    *triangles, bars = figure.subplots(1, len(simplexes) + 1, squeeze=False)[0]
    colours = ScalarMappable(
        Normalize(), "viridis_r" if objective in LOWER_IS_BETTER else "viridis"
    )
    colours.set_array(scores)
    colours.autoscale()
    for key, axes in zip(simplexes, triangles, strict=True):
        _plot_simplex(axes, key, scored, colours.to_rgba(scores))
    if triangles:
        figure.colorbar(colours, ax=triangles, shrink=0.7, label=f"best validation {objective}")
        figure.supxlabel("Trials by number.  ★ best   ● ran to its end   ▼ stopped early", size=10)
    _plot_importance(bars, importance(space, scored, scores))
    return figure


def importance(space: Space, trials: list[Trial], scores: np.ndarray) -> dict[str, float]:
    """Each setting's share of the differences in score, by a random forest fitted to them."""
    if len(trials) < FEWEST_FOR_IMPORTANCE or not np.ptp(scores):
        return {}
    columns: dict[str, list[float]] = {}
    for key, own in space.items():
        values = [trial.settings[key] for trial in trials]
        if isinstance(own, Simplex):
            columns |= {term: [v[at] for v in values] for at, term in enumerate(TERMS[key])}
        else:
            columns[key] = [(own.drawn(value) or [np.nan])[0] for value in values]
    forest = RandomForestRegressor(random_state=0).fit(np.array([*columns.values()]).T, scores)
    return dict(zip(columns, forest.feature_importances_.tolist(), strict=True))


def _plot_simplex(axes: Axes, key: str, trials: list[Trial], colours: np.ndarray) -> None:
    axes.fill(*CORNERS.T, facecolor="0.97", edgecolor="0.5")
    for (x, y), term in zip(CORNERS, TERMS[key], strict=True):
        axes.text(x, y + (0.05 if y else -0.1), term, ha="center")
    best = winner(trials)
    for trial, colour in zip(trials, colours, strict=True):
        x, y = np.array(trial.settings[key]) @ CORNERS
        marker, size = (
            ("*", 320) if trial is best else ("v" if trial.status == "pruned" else "o", 110)
        )
        axes.scatter(x, y, size, color=colour, marker=marker, edgecolors="black", zorder=2)
        name = f"{trial.number}" + ("" if trial.origin == "drawn" else f" {trial.origin}")
        axes.annotate(name, (x, y), (7, 5), textcoords="offset points", fontsize=8)
    axes.set(xlim=(-0.2, 1.25), ylim=(-0.15, 1), aspect="equal")
    axes.set_axis_off()


def _plot_importance(axes: Axes, shares: dict[str, float]) -> None:
    axes.set_title("Which settings mattered")
    if not shares:
        axes.text(0.5, 0.5, "Too few different scores to tell.", ha="center")
        axes.set_axis_off()
        return
    names = sorted(shares, key=shares.__getitem__)
    axes.barh(names, [100 * shares[name] for name in names], color="0.4")
    axes.set_xlabel("% of the differences in score (random forest)")
    axes.spines[["top", "right"]].set_visible(False)
