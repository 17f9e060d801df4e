"""Asks Optuna for the next settings to try."""

import optuna
from optuna.distributions import BaseDistribution

from protositex.tuning.space import Settings, Space
from protositex.tuning.trials import Trial

RANDOM_TRIALS = 6
MOST_DRAWS = 1000


def draw(space: Space, trials: list[Trial], seed: int) -> Settings:
    """The study is built anew from the trials each time, so it has no state to store."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = (1000 * seed + len(trials)) % 2**31
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    distributions: dict[str, BaseDistribution] = {
        f"{key}/{number}": distribution
        for key, own in space.items()
        for number, distribution in enumerate(own.distributions())
    }
    for trial in trials:
        if trial.status == "running":
            continue
        params = coordinates(space, trial.settings)
        study.add_trial(
            optuna.trial.create_trial(
                params=params,
                distributions={name: distributions[name] for name in params},
                # A failure scores below anything, so that its neighbourhood is avoided.
                value=trial.best.merit if trial.best and trial.status != "failed" else -100,
            )
        )
    for _ in range(MOST_DRAWS):
        drawn = study.ask(distributions).params
        settings = {
            key: own.value([drawn[f"{key}/{number}"] for number in range(len(own.distributions()))])
            for key, own in space.items()
        }
        if all(settings != trial.settings for trial in trials):
            break
        if isinstance(study.sampler, optuna.samplers.TPESampler):
            # Among few choices it would go on offering the best one.
            study.sampler = optuna.samplers.RandomSampler(seed + 1)
    return settings


def coordinates(space: Space, settings: Settings) -> dict[str, float]:
    """The first trials may lie outside a range. Those settings are left out."""
    return {
        f"{key}/{number}": coordinate
        for key, own in space.items()
        for number, coordinate in enumerate(own.drawn(settings[key]) or [])
    }
