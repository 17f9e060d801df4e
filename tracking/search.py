"""Records a search: a child run for each trial, under the run that ends with the best model."""

import time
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
    """The search calls the public methods, and the courier the others."""

    def __init__(self, parent: Recorder, search: Search) -> None:
        self.parent, self.search = parent, search
        self._send = parent.courier.send
        self._children: dict[int, Recorder] = {}

    def start(self, trial: Trial, job: Job) -> None:
        self._send(self._start, trial, job)

    def record(self, trial: Trial, event: Event) -> None:
        self._send(self._record, trial, event, time.time())

    def end(self, trial: Trial) -> None:
        self._send(self._end, trial)

    def conclude(self, best: Trial, job: Job) -> None:
        parent, rows = self.parent, [trial_row(one) for one in self.search.trials]
        parent.job = job
        self._send(parent.client.set_tag, parent.run_id, "protositex.best_trial", best.number)
        self._send(parent.log_table, rows, "tables/trials.json")

    def close_stragglers(self) -> None:
        """Children that were interrupted, or that an earlier command could not close."""
        self._send(self._close_stragglers)

    def _start(self, trial: Trial, job: Job) -> None:
        self._children[trial.number] = begin_trial(self.parent, job, {TRIAL_TAG: str(trial.number)})

    def _record(self, trial: Trial, event: Event, when: float) -> None:
        if child := self._children.get(trial.number):
            child.log_event(event, when)

    def _end(self, trial: Trial) -> None:
        if child := self._children.get(trial.number):
            if trial.best:
                scores = {f"best/{name}": value for name, value in trial.best.measures.items()}
                child.queue(scores, trial.best.step, time.time())
            child.flush()
            self._close(child.run_id, trial)
            del self._children[trial.number]

    def _close_stragglers(self) -> None:
        for child in self._children.values():
            child.flush()
        parent = self.parent
        query = f"tags.`{PARENT_TAG}` = '{parent.run_id}'"
        for run in parent.client.search_runs([parent.experiment_id], query, max_results=50_000):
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
