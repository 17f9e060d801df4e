"""Records a search: a child run for each trial, under the run that ends with the best model."""

from collections.abc import Iterator
from contextlib import contextmanager

from protositex.training.events import Event
from protositex.training.job import Job
from protositex.tuning.results import trial_row
from protositex.tuning.search import Search
from protositex.tuning.trials import Trial
from tracking.lifecycle import PARENT_TAG, begin_trial
from tracking.recorder import Recorder

TRIAL_TAG = "protositex.trial"
OUTCOME_TAG = "protositex.outcome"
# MLflow has no word for a run that was stopped for scoring badly, so a tag tells it apart.
STATUSES = {"finished": "FINISHED", "failed": "FAILED", "pruned": "KILLED", "running": "KILLED"}


class SearchRecorder:
    def __init__(self, parent: Recorder, search: Search) -> None:
        self.parent, self.search = parent, search
        self.children: dict[int, Recorder] = {}

    def start(self, trial: Trial, job: Job) -> None:
        with self.parent.surviving_outages():
            self.children[trial.number] = begin_trial(
                self.parent, job, {TRIAL_TAG: str(trial.number)}
            )

    def record(self, trial: Trial, event: Event) -> None:
        if child := self.children.get(trial.number):
            child(event)

    def end(self, trial: Trial) -> None:
        if child := self.children.pop(trial.number, None):
            if trial.best:
                scores = {f"best/{name}": value for name, value in trial.best.measures.items()}
                child.queue(scores, trial.best.step)
            child.flush()
            with self.parent.surviving_outages():
                self._close(child.run_id, trial)

    def conclude(self, best: Trial, job: Job) -> None:
        self.parent.job = job
        with self.parent.surviving_outages():
            self.parent.client.set_tag(self.parent.run_id, "protositex.best_trial", best.number)
            self.parent.log_table(
                [trial_row(one) for one in self.search.trials], "tables/trials.json"
            )

    def close_stragglers(self) -> None:
        """Children that were interrupted, or that ended while the tracker was away."""
        for child in self.children.values():
            child.flush()
        query = f"tags.`{PARENT_TAG}` = '{self.parent.run_id}'"
        with self.parent.surviving_outages():
            for run in self.parent.client.search_runs(
                [self.parent.experiment_id], query, max_results=50_000
            ):
                trial = self.search.trials[int(run.data.tags[TRIAL_TAG])]
                if run.info.status != STATUSES[trial.status]:
                    self._close(run.info.run_id, trial)

    def _close(self, run_id: str, trial: Trial) -> None:
        outcome = "interrupted" if trial.status == "running" else trial.status
        self.parent.client.set_tag(run_id, OUTCOME_TAG, f"{outcome} {trial.error}".strip()[:5000])
        self.parent.client.set_terminated(run_id, STATUSES[trial.status])


@contextmanager
def tracked_trials(parent: Recorder, search: Search) -> Iterator[SearchRecorder]:
    recorder = SearchRecorder(parent, search)
    try:
        yield recorder
    finally:
        recorder.close_stragglers()
