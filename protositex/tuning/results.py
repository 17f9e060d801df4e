"""Writes what a search found: the best settings, a table of the trials, and plots."""

import csv
from typing import Any

import yaml

from protositex.storage import whole_file, whole_path
from protositex.training.config import Config
from protositex.tuning.plots import plot_search
from protositex.tuning.search import Search
from protositex.tuning.trials import Trial


def write_results(search: Search, best: Config) -> None:
    root = search.base.folder.root
    with (root / "best.yaml").writing() as path, whole_file(path) as file:
        settings = best.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        yaml.safe_dump(settings, file, default_flow_style=None, allow_unicode=True)
    rows = [trial_row(trial) for trial in search.trials]
    with (root / "trials.csv").writing() as path, whole_file(path) as file:
        columns = list(dict.fromkeys(key for row in rows for key in row))
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    with (root / "search.png").writing() as path, whole_path(path) as partial:
        figure = plot_search(search.space, search.trials, search.base.config.objective)
        figure.savefig(partial, format="png")


def trial_row(trial: Trial) -> dict[str, Any]:
    """The measures are those of the trial's best evaluation, on validation."""
    best = trial.best
    return {
        "trial": trial.number,
        "origin": trial.origin,
        "status": trial.status,
        "steps": trial.steps,
        "planned_steps": trial.planned_steps,
        **{key: written(value) for key, value in trial.settings.items()},
        **({"best_step": best.step, **best.measures} if best else {}),
        "error": trial.error,
    }


def written(value: Any) -> str:
    """A setting as its flag takes it."""
    if isinstance(value, list):
        return ",".join(f"{weight:g}" for weight in value)
    return "auto" if value is None else str(value)
