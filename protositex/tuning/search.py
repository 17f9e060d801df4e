"""A search: hands out trials, notes how they fare, and keeps only the checkpoints that it needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from protositex.errors import UserError
from protositex.evaluation.names import flat
from protositex.training.events import Evaluated
from protositex.training.job import Job
from protositex.training.objective import merit
from protositex.training.prepare import Preparer
from protositex.tuning.drawing import draw
from protositex.tuning.space import Configure, Settings, Space, count_trials
from protositex.tuning.trials import Evaluation, Status, Trial, read_trials, save_trial, winner

# When this many have failed and none has not, the fault is not in their settings.
FAILURES_BEFORE_GIVING_UP = 4


@dataclass
class Search:
    base: Job
    """The job of the settings as given. The trials share its folder and its id."""
    preparer: Preparer
    configure: Configure
    space: Space
    first_points: dict[str, Settings]
    size: int
    on_end: Callable[[Trial], None] = lambda trial: None

    def __post_init__(self) -> None:
        self.size = int(min(self.size, count_trials(self.space, self.first_points.values())))
        self.trials = read_trials(self.base.folder.trials)
        if winner(self.trials) is None:
            # Whatever failed them all may have been mended since.
            for trial in self.trials:
                if trial.status == "failed":
                    trial.status, trial.error, trial.evaluations = "running", "", []
        self._waiting = [trial for trial in self.trials if trial.status == "running"]

    @property
    def trials_left(self) -> int:
        return len(self._waiting) + max(self.size - len(self.trials), 0)

    def next_trial(self) -> tuple[Trial, Job] | None:
        """Interrupted trials come first, then the fixed points, and then drawn ones."""
        while self.trials_left and not self._is_hopeless():
            trial = self._waiting.pop(0) if self._waiting else self._new_trial()
            try:
                job = self.job_of(trial)
            except UserError as error:
                self.end(trial, "failed", str(error))
                continue
            trial.planned_steps = job.plan.steps
            save_trial(trial, self.base.folder.trials)
            return trial, job
        return None

    def job_of(self, trial: Trial) -> Job:
        return self.preparer.job(self.configure(trial.settings), self.base.run_id, trial.number)

    def record(self, trial: Trial, evaluated: Evaluated) -> None:
        score = merit(evaluated.measures, self.base.config)
        trial.record(Evaluation(evaluated.step, score, flat(evaluated.measures)))
        save_trial(trial, self.base.folder.trials)

    def end(self, trial: Trial, status: Status, error: str = "") -> None:
        before = winner(self.trials)
        trial.status, trial.error = status, error
        save_trial(trial, self.base.folder.trials)
        self._remove_losers([trial, before] if before else [trial])
        self.on_end(trial)

    def conclude(self) -> tuple[Trial, Job]:
        """The best trial, and the job that turns its best checkpoint into the search's model."""
        best = winner(self.trials)
        if best is None:
            errors = [trial.error for trial in self.trials if trial.error]
            raise UserError(f"no trial ran to its end. The first to fail said: {errors[0]}")
        self._remove_losers(self.trials)
        return best, replace(self.job_of(best), won=True)

    def is_concluded(self) -> bool:
        """Whether no trial is left, and the folder's model is that of the best."""
        best = winner(self.trials)
        training = self.base.folder.training_of_model()
        if self.trials_left or best is None or training.get("run_id") != self.base.run_id:
            return False
        return bool(training["trial"] == best.number)

    def _new_trial(self) -> Trial:
        number, fixed = len(self.trials), list(self.first_points.items())
        if number < len(fixed):
            origin, settings = fixed[number]
        else:
            origin, settings = "drawn", draw(self.space, self.trials, self.base.config.seed)
        self.trials.append(Trial(number, origin, settings))
        return self.trials[-1]

    def _is_hopeless(self) -> bool:
        ended = [trial.status for trial in self.trials if trial.status != "running"]
        return len(ended) >= FAILURES_BEFORE_GIVING_UP and set(ended) == {"failed"}

    def _remove_losers(self, trials: list[Trial]) -> None:
        best = winner(self.trials)
        for trial in trials:
            if trial is not best and trial.status != "running":
                self.base.folder.checkpoints_of(trial.number).remove()
