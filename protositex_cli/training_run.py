"""Carries out `train`, and the parts of it that `tune` shares."""

import argparse
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from protositex.data.segment import has_content
from protositex.data.splits import Splits
from protositex.evaluation.names import shortfalls
from protositex.explain.privacy import is_shareable
from protositex.folder import load
from protositex.training.choices import describe, local_hardware
from protositex.training.config import Config
from protositex.training.events import Event, Notice, Report
from protositex.training.faults import outlasting_outages
from protositex.training.job import Job
from protositex.training.loop import fit
from protositex.training.prepare import Preparer, splits_for
from protositex.training.run_folder import Consent, claim
from protositex.training.source import open_source
from protositex_cli.progress import TrainingDisplay, divert_output
from protositex_cli.terminal import make_console, printable, show_log_messages
from protositex_cli.views import explanation_view, measures_view
from ray_jobs.cluster import Cluster, cluster_hardware, cluster_was_named, connect
from tracking.lifecycle import tracked
from tracking.locations import local_model, local_path, place_of
from tracking.recorder import Recorder
from tracking.store import how_to_open

EXAMPLE_CHARACTERS = 120
# A model that has learned little may give its example hundreds of labels.
EXAMPLE_LABELS = 5


def train_and_summarise(arguments: argparse.Namespace, config: Config) -> None:
    with preparing(arguments, config) as (preparer, cluster):
        job = preparer.begin(config, Consent(arguments.overwrite, arguments.resume_changed))
        with tracked(job) as recorder:
            if job.folder.holds_model_of(job.run_id):
                message = "This run has finished already. Pass --overwrite to train it again."
                make_console(stderr=True).print(message)
            else:
                _train(job, cluster, recorder)
    summarise(preparer.splits, recorder)


@contextmanager
def preparing(
    arguments: argparse.Namespace, config: Config
) -> Iterator[tuple[Preparer, Cluster | None]]:
    """Reads the data, claims the folder, and joins the cluster if one was named."""
    show_log_messages(make_console(stderr=True))
    root = place_of(arguments.out)
    source = open_source(local_model(config.start_from)) if config.start_from else None
    splits = splits_for(local_path(arguments.data), config, source)
    with ExitStack() as stack:
        folder = stack.enter_context(claim(root))
        cluster = stack.enter_context(connect()) if cluster_was_named() else None
        _treat_termination_as_interrupt()
        hardware = cluster_hardware(cluster) if cluster else local_hardware()
        yield Preparer(splits, folder, hardware, place_of, source), cluster


@contextmanager
def displayed(job: Job, steps: int) -> Iterator[TrainingDisplay]:
    """Shows progress, while all else that is printed goes to the run's log."""
    with (
        job.folder.log.appending() as log,
        divert_output(log) as console,
        TrainingDisplay(console, steps, job.config) as display,
    ):
        for sentence in describe(job):
            display.show(Notice(sentence))
        yield display


@contextmanager
def on_ray(cluster: Cluster | None) -> Iterator[Cluster]:
    with ExitStack() as stack:
        cluster = cluster or stack.enter_context(connect())
        _treat_termination_as_interrupt()  # Ray has put in a handler of its own.
        yield cluster


def _treat_termination_as_interrupt() -> None:
    """So that the run is marked as killed, and Ray is shut down. `nohup` is respected."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _train(job: Job, named: Cluster | None, record: Report) -> None:
    with displayed(job, job.plan.steps) as display:

        def report(event: Event) -> None:
            display.show(event)
            record(event)

        if named is None and job.setup.zero_stage is None:
            outlasting_outages(fit, job, report)
            return
        report(Notice(f"Starting Ray Train. Its log, and DeepSpeed's, is {job.folder.log}."))
        with on_ray(named) as cluster:
            from ray_jobs.train import train_on_ray

            train_on_ray(job, cluster, report)


def summarise(splits: Splits, recorder: Recorder) -> None:
    """The scores, one explained example, and where to find the rest."""
    folder, console = recorder.job.folder, make_console()
    with folder.model.reading() as path:
        classifier = load(path)
        scores = classifier.training["scores"]
        console.print(measures_view(scores), "")
        shown = [
            document
            for document in (splits.test or splits.validation)[:200]
            if has_content(document.text) and is_shareable(document.text)
        ]
        if shown:
            example = min(
                shown, key=lambda one: (not one.labels, abs(len(one.text) - EXAMPLE_CHARACTERS))
            )
            (record,) = classifier.explain([example])
            del record["evidence"][EXAMPLE_LABELS:]
            console.print(explanation_view(record, classifier.labels), "")
    for name, gap in shortfalls(scores["validation"], recorder.job.config.floor or {}).items():
        missed = (
            f"The floor on {name} was not met: the closest model is {100 * gap:.1f} points off."
        )
        console.print(missed, style="yellow")
    console.print(printable(f"The model is in {folder.model}"), soft_wrap=True)
    if results := ", ".join(place.name for place in folder.results()):
        console.print(f"Beside it: {results}")
    mlflow = shutil.which("mlflow", path=Path(sys.executable).parent) or "mlflow"
    console.print(how_to_open(recorder.experiment_id, recorder.run_id, mlflow), soft_wrap=True)
