"""Plots the losses of several runs together, with a panel for each term."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from scipy.ndimage import uniform_filter1d

COLUMNS = 4
# A curve is averaged over this share of its points.
SMOOTHING = 0.02


def plot_curves(histories: Mapping[str, Sequence[Mapping[str, float]]], title: str) -> Figure:
    panels: dict[str, dict[str, dict[float, float]]] = defaultdict(lambda: defaultdict(dict))
    for recipe, history in histories.items():
        for row in history:
            for key, value in row.items():
                if key != "step" and not key.startswith("throughput/"):
                    # The warm-up's loss is the classification loss, before there are prototypes.
                    panels[key.replace("warm_up/", "classification/")][recipe][row["step"]] = value
    rows = math.ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(4 * COLUMNS, 3 * rows + 1), layout="constrained")
    figure.suptitle(title)
    lines = {}
    for number, name in enumerate(sorted(panels), 1):
        axes = figure.add_subplot(rows, COLUMNS, number, title=name, xlabel="step")
        for recipe, points in panels[name].items():
            smoothed = uniform_filter1d(list(points.values()), math.ceil(SMOOTHING * len(points)))
            colour = f"C{list(histories).index(recipe)}"
            style = ".-" if name.startswith("validation/") else "-"
            [lines[recipe]] = axes.plot(list(points), smoothed, style, color=colour)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=6)
    return figure
