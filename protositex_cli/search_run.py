"""Carries out `tune`: runs the trials, finishes the best one, and sums the search up."""

import argparse
from dataclasses import replace

from rich.table import Table

from protositex.errors import UserError
from protositex.training.config import Config
from protositex.training.events import Evaluated, Event, Notice, Stepped
from protositex.training.job import Job
from protositex.training.prepare import Preparer
from protositex.training.run_folder import Consent
from protositex.training.settings import make_config
from protositex.tuning.results import write_results, written
from protositex.tuning.search import Search
from protositex.tuning.space import Configure, Space, first_points, loss_weights, read_space
from protositex.tuning.trials import Trial, winner
from protositex_cli.progress import TrainingDisplay, judged
from protositex_cli.terminal import make_console, text_table
from protositex_cli.training_run import displayed, on_ray, preparing, summarise
from ray_jobs.cluster import Cluster
from tracking.lifecycle import tracked
from tracking.locations import local_path
from tracking.search import SearchRecorder, tracked_trials

TRIALS_SHOWN = 20


def search_and_summarise(
    arguments: argparse.Namespace, config: Config, configure: Configure
) -> None:
    added = read_space(local_path(arguments.space), configure) if arguments.space else {}
    with preparing(arguments, config) as (preparer, named):
        search = begin_search(arguments, preparer, configure, added)
        base = search.base
        done = search.is_concluded()
        if not (done or arguments.resume_changed) and base.folder.holds_model_of(base.run_id):
            raise UserError(
                f"{base.folder.model} is the result of fewer trials. Pass --resume-changed to "
                "search on, and to replace it if a better one is found."
            )
        with tracked(base, reopen=not done) as parent, tracked_trials(parent, search) as recorder:
            if done:
                message = "This search has finished already. Pass --overwrite to search again."
                make_console(stderr=True).print(message)
                best, job = search.conclude()
            else:
                with (
                    displayed(base, max(search.size, len(search.trials))) as display,
                    on_ray(named) as cluster,
                ):
                    best, job = _run(search, cluster, arguments.parallel, display, recorder)
            if not parent.already_finished:
                write_results(search, job.config)
                recorder.conclude(best, job)
    make_console().print(_trials_view(search), _economy(search.trials), "", sep="\n")
    summarise(preparer.splits, parent)


def begin_search(
    arguments: argparse.Namespace, preparer: Preparer, configure: Configure, added: Space
) -> Search:
    config = preparer.completed(configure({}))
    weights, remarks = loss_weights(config, any(one.spans for one in preparer.splits.train))
    space = weights | added
    for remark in remarks:
        make_console(stderr=True).print(remark, soft_wrap=True)
    if not space:
        raise UserError("there is nothing to search. Name settings in a --space file.")
    # Unless --workers says otherwise a trial takes one GPU, so that many run side by side.
    preparer.hardware = replace(preparer.hardware, gpus=min(preparer.hardware.gpus, 1))
    consent = Consent(arguments.overwrite, arguments.resume_changed)
    base = preparer.begin(config, consent, space=repr(sorted(space.items())))
    points = first_points(space, config, make_config({"recipe": config.recipe}))
    return Search(base, preparer, configure, space, points, arguments.trials)


def _run(
    search: Search,
    cluster: Cluster,
    parallel: int | None,
    display: TrainingDisplay,
    recorder: SearchRecorder,
) -> tuple[Trial, Job]:
    """Gives the best trial and its job, once its model is written."""
    from ray_jobs.train import train_on_ray
    from ray_jobs.tune import run_trials, trials_at_once

    def on_event(trial: Trial, event: Event) -> None:
        recorder.record(trial, event)
        if isinstance(event, Notice):
            display.show(Notice(f"Trial {trial.number}: {event.text}"))
        elif isinstance(event, Evaluated):
            scores = judged(trial.evaluations[-1].measures, search.base.config)
            display.show(Notice(f"Trial {trial.number}, step {event.step}: validation {scores}"))
        elif isinstance(event, Stepped):
            ended = sum(one.status != "running" for one in search.trials)
            display.advance("Trials ended:", ended, f"trial {trial.number} is at step {event.step}")

    def on_end(trial: Trial) -> None:
        recorder.end(trial)
        reason = f": {trial.error}" if trial.error else "."
        display.show(Notice(f"Trial {trial.number} {trial.status} at step {trial.steps}{reason}"))

    search.on_end = on_end
    at_once = trials_at_once(search, cluster, parallel)
    names = ", ".join(search.space)
    display.show(Notice(f"Search: {search.trials_left} trials of {names}, {at_once} at a time."))
    run_trials(search, cluster, at_once, recorder.start, on_event)
    best, job = search.conclude()
    display.show(Notice(f"Trial {best.number} is the best."))
    if not search.is_concluded():
        train_on_ray(job, cluster, display.show)
    return best, job


def _trials_view(search: Search) -> Table:
    """The best trials, and those that were not drawn."""
    best = winner(search.trials)
    ranked = sorted(search.trials, key=lambda one: -one.best.merit if one.best else float("inf"))
    rows = (
        [
            f"{trial.number}" + ("" if trial.origin == "drawn" else f" ({trial.origin})"),
            *(written(trial.settings[key]) for key in search.space),
            judged(trial.best.measures, search.base.config) if trial.best else "",
            trial.steps,
            "best" if trial is best else trial.status,
        ]
        for rank, trial in enumerate(ranked)
        if rank < TRIALS_SHOWN or trial.origin != "drawn"
    )
    return text_table(["Trial", *search.space, "Best on validation", "Steps", ""], rows)


def _economy(trials: list[Trial]) -> str:
    taken, planned = (sum(t.steps for t in trials), sum(t.planned_steps for t in trials))
    return f"The trials took {taken:,} of their {planned:,} planned steps ({taken / planned:.0%})."
