"""Runs a search's trials with Ray Tune, stopping the weaker ones early by ASHA."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import PlacementGroup

from protositex.errors import UserError
from protositex.training.events import Evaluated, Event
from protositex.training.job import Job
from protositex.tuning.search import Search
from protositex.tuning.trials import Trial
from ray_jobs.capacity import runs_that_fit
from ray_jobs.cluster import Cluster
from ray_jobs.train import cause_of, worker_cpus
from ray_jobs.trial import TrialRunner, rung_time

KEPT_ONE_IN = 4
TUNE_SWITCHES = {
    # Ctrl-C ends the command at once, and each trial later resumes from its checkpoint.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    # Most results carry only events, and no merit.
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def trials_at_once(search: Search, cluster: Cluster, limit: int | None) -> int:
    """Fails at once if the cluster could never run one."""
    job = search.base
    cpus = job.config.worker_cpus or min(worker_cpus(job, cluster), 1)
    return max(
        min(runs_that_fit(job, cluster.nodes, cpus), limit or search.size, search.trials_left), 1
    )


def run_trials(
    search: Search,
    cluster: Cluster,
    at_once: int,
    on_start: Callable[[Trial, Job], None],
    on_event: Callable[[Trial, Event], None],
) -> None:
    if not search.trials_left:
        return
    os.environ.update(TUNE_SWITCHES, TUNE_MAX_PENDING_TRIALS_PG=str(at_once))
    # A trial's runner takes no CPU from its workers, and lives on a node that outlives them.
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    resources = tune.PlacementGroupFactory([{"memory": 1}], bundle_label_selector=[here])
    # Tune's own records are pickles, and are thrown away. The search continues from its JSON.
    with TemporaryDirectory(prefix="protositex-") as records, _user_errors_unwrapped():
        tune.Tuner(
            tune.with_resources(TrialRunner, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Suggestions(search, cluster, at_once, on_start),
                scheduler=Pruner(search.trials),
                num_samples=search.trials_left,
                max_concurrent_trials=at_once,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=records,
                verbose=0,
                callbacks=[_Outcomes(search, cluster, on_event)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    _free_leftovers(cluster)


def _free_leftovers(cluster: Cluster) -> None:
    """Frees the workers of runners that were killed. On a user's cluster, Ray Train does."""
    if cluster.private_folder is not None:
        for group in ray.util.placement_group_table().values():
            if group["state"] == "CREATED" and "CPU" in group["bundles"][0]:
                identity = ray.PlacementGroupID.from_hex(group["placement_group_id"])
                ray.util.remove_placement_group(PlacementGroup(identity))


@contextmanager
def _user_errors_unwrapped() -> Iterator[None]:
    """Tune wraps what its callbacks raise, such as the error of a store that has gone away."""
    try:
        yield
    except tune.TuneError as error:
        if isinstance(error.__context__, UserError | OSError):
            raise error.__context__ from None
        raise


class Pruner(ASHAScheduler):
    """ASHA on each trial's best merit so far, which remembers the trials of an earlier command."""

    def __init__(self, trials: list[Trial]) -> None:
        super().__init__("time", "merit", "max", rung_time(1000), reduction_factor=KEPT_ONE_IN)
        self.trials = trials
        for trial in trials:
            self._admit(trial.number)
            for count in range(1, len(trial.evaluations) + 1):
                merit = max(one.merit for one in trial.evaluations[:count])
                self.judge(trial.number, {"time": rung_time(count), "merit": merit})

    def judge(self, number: int, result: dict[str, Any]) -> str:
        decision: str = super().on_trial_result(None, _known_as(number), result)  # type: ignore[arg-type]
        # The first trial runs to its end, so that no search does worse than not searching. If it
        # fails, another takes its place, so that the search still has a model.
        ahead = (one for one in self.trials[:number] if one.status in ("running", "finished"))
        return decision if any(ahead) else self.CONTINUE

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._admit(trial.config["number"])

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.judge(trial.config["number"], result)

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        """Every result has been judged already."""

    def on_trial_remove(self, tune_controller: Any, trial: Any) -> None:
        """What it scored still counts."""

    def _admit(self, number: int) -> None:
        super().on_trial_add(None, _known_as(number))  # type: ignore[arg-type]


def _known_as(number: int) -> Any:
    """Tune gives a trial a new id in each command, and its number stays."""
    return SimpleNamespace(trial_id=number)


class _NotStored:
    """Tune pickles what it is given. These hold open files, and the search stores itself."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Suggestions(_NotStored, Searcher):
    def __init__(
        self, search: Search, cluster: Cluster, at_once: int, on_start: Callable[[Trial, Job], None]
    ) -> None:
        super().__init__()
        self.search, self.cluster, self.at_once, self.on_start = search, cluster, at_once, on_start

    def suggest(self, trial_id: str) -> Any:
        found = self.search.next_trial()
        if found is None:
            return self.FINISHED
        trial, job = found
        self.on_start(trial, job)
        work = job, self.cluster, worker_cpus(job, self.cluster, self.at_once)
        return {"number": trial.number, "work": ray.put(work)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Outcomes` tells the search."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The search stores itself."""


class _Outcomes(_NotStored, tune.Callback):
    def __init__(
        self, search: Search, cluster: Cluster, on_event: Callable[[Trial, Event], None]
    ) -> None:
        self.search, self.cluster, self.on_event = search, cluster, on_event

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        own = self.search.trials[trial.config["number"]]
        for event in result.pop("events"):
            if isinstance(event, Evaluated):
                self.search.record(own, event)
            self.on_event(own, event)
        if result["done"]:
            self.search.end(own, result.get("status", "pruned"), result.get("error", ""))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        cause = cause_of(trial.get_error())
        self.search.end(self.search.trials[trial.config["number"]], "failed", cause)
        if not any(other is not trial and other.status == "RUNNING" for other in trials):
            _free_leftovers(self.cluster)
