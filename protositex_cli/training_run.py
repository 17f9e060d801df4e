"""Carries out `train`: prepares the job, runs it here or on Ray, and sums it up."""

import argparse
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from protositex.data.segment import has_content
from protositex.data.splits import Splits, read_splits
from protositex.errors import UserError
from protositex.explain.privacy import is_shareable
from protositex.folder import load
from protositex.training.choices import describe, local_hardware
from protositex.training.config import Config
from protositex.training.events import Event, Notice, Report
from protositex.training.job import Job
from protositex.training.loop import fit
from protositex.training.prepare import prepare
from protositex.training.run_folder import Consent, claim
from protositex_cli.progress import TrainingDisplay, divert_output
from protositex_cli.terminal import make_console, printable, show_log_messages
from protositex_cli.views import explanation_view, measures_view
from ray_jobs.cluster import Cluster, cluster_hardware, cluster_was_named, connect
from tracking.lifecycle import tracked
from tracking.store import how_to_open

EXAMPLE_CHARACTERS = 120


def train_and_summarise(arguments: argparse.Namespace, config: Config) -> None:
    if "://" in arguments.out:
        raise UserError(f"--out must be a folder on a mounted disk, and {arguments.out} is not.")
    console = make_console(stderr=True)
    show_log_messages(console)
    consent = Consent(arguments.overwrite, arguments.resume_changed, arguments.trust_checkpoint)
    splits = read_splits(arguments.data, config, config.seed)
    with ExitStack() as stack:
        folder = stack.enter_context(claim(Path(arguments.out)))
        cluster = stack.enter_context(connect()) if cluster_was_named() else None
        _treat_termination_as_interrupt()
        hardware = cluster_hardware(cluster) if cluster else local_hardware()
        job = prepare(config, splits, folder, hardware, consent)
        with tracked(job) as recorder:
            if folder.holds_model_of(job.run_id):
                console.print("This run has finished already. Pass --overwrite to train it again.")
            else:
                _train(job, cluster, recorder)
    _summarise(job, splits)
    mlflow = shutil.which("mlflow", path=Path(sys.executable).parent) or "mlflow"
    make_console().print(
        how_to_open(recorder.experiment_id, recorder.run_id, mlflow), soft_wrap=True
    )


def _treat_termination_as_interrupt() -> None:
    """So that the run is marked as killed, and Ray is shut down. `nohup` is respected."""
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)


def _train(job: Job, cluster: Cluster | None, record: Report) -> None:
    with ExitStack() as stack:
        console = stack.enter_context(divert_output(job.folder.log))
        display = stack.enter_context(TrainingDisplay(console, job.plan.steps))

        def report(event: Event) -> None:
            display.show(event)
            record(event)

        for sentence in describe(job):
            report(Notice(sentence))
        if cluster is None and job.setup.zero_stage is None:
            fit(job, report)
            return
        report(Notice(f"Starting Ray Train. Its log, and DeepSpeed's, is {job.folder.log}."))
        cluster = cluster or stack.enter_context(connect())
        _treat_termination_as_interrupt()  # Ray has put in a handler of its own.
        from ray_jobs.train import train_on_ray

        train_on_ray(job, cluster, report)


def _summarise(job: Job, splits: Splits) -> None:
    classifier = load(job.folder.model)
    console = make_console()
    console.print(measures_view(classifier.training["scores"]), "")
    shown = [
        document
        for document in (splits.test or splits.validation)[:200]
        if has_content(document.text) and is_shareable(document.text)
    ]
    if shown:
        example = min(
            shown, key=lambda one: (not one.labels, abs(len(one.text) - EXAMPLE_CHARACTERS))
        )
        console.print(explanation_view(classifier.explain([example])[0], classifier.labels), "")
    console.print(printable(f"The model is in {job.folder.model}"), soft_wrap=True)
