"""Plots how reproduction accuracy changes with the model's confidence, and with K."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from protositex.pair.records import RIVALS, RULES

TEXTS = {"all": "all texts", "errors": "errors"}


def plot_reproduction(entries: Sequence[Mapping[str, Any]]) -> Figure:
    """A row of charts for each kind of rival. Dashed lines count the special tokens."""
    kinds = [kind for kind in RIVALS if any(entry["rivals"] == kind for entry in entries)]
    figure = Figure(figsize=(17, 3.4 * len(kinds) + 0.5), layout="constrained")
    for kind, row in zip(kinds, figure.subplots(len(kinds), 4, squeeze=False), strict=True):
        on_all, on_errors, counts, by_k = row
        for entry in (one for one in entries if one["rivals"] == kind):
            texts, special, curves = entry["texts"], entry["special_tokens"], entry["by_confidence"]
            axes, colour = (on_all, "C4") if texts == "all" else (on_errors, "C5")
            for number, rule in enumerate(RULES):
                _curve(axes, curves["thresholds"], curves[rule], rule, f"C{number}", special)
            sums = entry["by_k"]
            _curve(by_k, sums["k"], sums["concentration"], TEXTS[texts], colour, special)
            if not special:
                counts.plot(curves["thresholds"], curves["questions"], colour, label=TEXTS[texts])
        least, share = "least confidence", "reproduced, %"
        on_all.set(title=f"{RIVALS[kind]}: all texts", xlabel=least, ylabel=share)
        on_errors.set(title=f"{RIVALS[kind]}: errors", xlabel=least, ylabel=share)
        counts.set(title="Questions left", xlabel=least, yscale="log")
        by_k.set(title="Concentration, by K", xlabel="K", ylabel=share)
        for axes in row:
            axes.grid(alpha=0.3)
            if axes.lines:
                axes.legend(fontsize=8)
    figure.supxlabel("Solid: words only. Dashed: with special tokens. ρ: Spearman's.", size=10)
    return figure


def _curve(
    axes: Axes, along: list[float], curve: Mapping[str, Any], name: str, colour: str, special: bool
) -> None:
    label = name if curve["spearman"] is None else f"{name}, ρ = {curve['spearman']:.2f}"
    percentages = [100 * value for value in curve["accuracy"]]
    style = "--" if special else ".-"
    axes.plot(along, percentages, style, color=colour, label=None if special else label)
