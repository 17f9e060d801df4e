"""The one training loop. Every worker runs it, alone or as part of a team."""

import math
import time
from collections.abc import Callable
from statistics import fmean

from protositex.evaluation.names import flat
from protositex.pair.learner import PairLearner
from protositex.training.checkpoints import Checkpoints, Publish, Standing, move_into_place
from protositex.training.events import Notice, Report, Stepped
from protositex.training.export import write_model
from protositex.training.faults import diverged, naming_shortages
from protositex.training.job import Job
from protositex.training.judging import evaluate_state
from protositex.training.learner import Learner
from protositex.training.objective import merit
from protositex.training.pace import Pace
from protositex.training.starting import initialise_head, seed_prototypes

CarryOn = Callable[[Standing], bool]


def fit(
    job: Job,
    report: Report,
    publish: Publish = move_into_place,
    carry_on: CarryOn = lambda standing: True,
) -> None:
    """Trains, from the last checkpoint if there is one, and writes the finished model.

    The leading worker hands events to `report`, and after each evaluation asks whether to
    `carry_on`. Every worker hands its shards to `publish`.
    """
    with naming_shortages(job):
        learner = PairLearner(job) if job.spec.pair else Learner(job)
        if not learner.team.leads:
            report = lambda event: None  # noqa: E731
        checkpoints = Checkpoints(job, learner, report, publish)
        standing = checkpoints.resume()
        _train(learner, standing, checkpoints, report, carry_on)
        if not job.competes:
            best_step = checkpoints.load_best(standing)
            report(Notice(f"Finishing the best state, that of step {best_step}."))
            write_model(learner, best_step, standing.history, report)


def _train(
    learner: Learner,
    standing: Standing,
    checkpoints: Checkpoints,
    report: Report,
    carry_on: CarryOn,
) -> None:
    job, team, plan = learner.job, learner.team, learner.job.plan
    pace = Pace(job, learner.corpus)
    if standing.step == 0:
        initialise_head(learner)
    seeding_step = max(standing.step, plan.warm_up_steps)

    for step in range(standing.step, plan.steps):
        if standing.evaluations_without_gain >= job.config.patience:
            report(Notice(f"Stopping early: no gain in {job.config.patience} evaluations."))
            break
        if step == seeding_step:
            seed_prototypes(learner)
        metrics = _step(learner, step, pace)
        standing.step = step + 1
        standing.history.append({"step": standing.step, **metrics})
        report(Stepped(standing.step, metrics, pace.seconds_left(standing.step)))
        if forecast := pace.forecast(standing.step):
            report(Notice(forecast))

        evaluates = plan.evaluates_after(standing.step)
        if evaluates:
            evaluated = evaluate_state(learner, standing.step)
            standing.record(merit(evaluated.measures, job.config))
            for name, value in flat(evaluated.measures).items():
                standing.history[-1][f"validation/{name}"] = value
            report(evaluated)
            # Asked before the checkpoint, so that none holds a score that the caller never heard.
            if not team.from_leader(lambda: carry_on(standing)):
                break
        checkpoints.after_step(standing, evaluates)


def _step(learner: Learner, step: int, pace: Pace) -> dict[str, float]:
    """A classification step, after the clustering phase that is due before it."""
    plan = learner.job.plan
    rounds = [learner.cluster(step, number) for number in range(plan.clustering_steps_before(step))]
    started = time.perf_counter()
    losses = learner.classify(step)
    if not math.isfinite(losses["total"]):
        raise diverged(f"the loss is {losses['total']} at step {step + 1}")
    warming_up = step < plan.warm_up_steps and learner.job.spec.has_prototypes
    groups = {
        "warm_up" if warming_up else "classification": losses,
        "throughput": pace.record(step, time.perf_counter() - started),
    }
    if rounds:
        groups["clustering"] = {name: fmean(one[name] for one in rounds) for name in rounds[0]}
    return {f"{group}/{name}": value for group in groups for name, value in groups[group].items()}
