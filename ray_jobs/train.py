"""Runs the library's loop on Ray Train workers, and relays its events to the caller."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from threading import Thread

import ray.train
from pyarrow.fs import LocalFileSystem
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue

from protositex.errors import UserError
from protositex.training.checkpoints import Standing
from protositex.training.events import Report
from protositex.training.job import Job
from protositex.training.loop import fit
from ray_jobs.cluster import Cluster
from ray_jobs.embedded_trainer import EmbeddedTrainer, FileRendezvous

RAY_SNAPSHOT = "checkpoint_manager_snapshot.json"


def train_on_ray(job: Job, cluster: Cluster, report: Report) -> None:
    events = Queue(actor_options={"num_cpus": 0})
    trainer = make_trainer(partial(_work, job, events), job, cluster)
    outcome = _in_background(trainer.fit)
    # Events are handled on this thread, so that Ctrl-C arrives here as an exception.
    while not (outcome.done() and events.empty()):
        try:
            event = events.get(timeout=0.5)
        except Empty:
            continue
        if isinstance(event, UserError):
            raise event
        report(event)
    if error := outcome.exception():
        cause = str(error).strip().splitlines()[-1]
        raise UserError(
            f"training failed after {job.config.max_failures} restarts: {cause}\nThe details are "
            f"in {job.folder.log}. The same command resumes from the last checkpoint."
        ) from error


def make_trainer(work: Callable[[], None], job: Job, cluster: Cluster) -> TorchTrainer:
    setup, checkpoints = job.setup, job.folder.checkpoints
    if cluster.private_folder is None:
        trainer_class, torch_config, cpus = TorchTrainer, TorchConfig(), 1.0
        if not setup.on_gpu and setup.workers > cluster.cpus:
            raise UserError(f"the cluster has {cluster.cpus:g} CPUs. Lower --workers to fit them.")
    else:
        # A worker gets as many threads as it has CPUs.
        share = cluster.cpus / setup.workers
        cpus = math.floor(share) or math.floor(100 * share) / 100
        trainer_class = EmbeddedTrainer
        torch_config = FileRendezvous(folder=str(cluster.private_folder))
    # The loop prunes and resumes checkpoints itself, so Ray's older list of them is stale.
    (checkpoints / RAY_SNAPSHOT).unlink(missing_ok=True)
    return trainer_class(
        lambda: work(),
        torch_config=torch_config,
        scaling_config=ray.train.ScalingConfig(
            num_workers=setup.workers,
            use_gpu=setup.on_gpu,
            resources_per_worker={"CPU": cpus, "GPU": int(setup.on_gpu)},
        ),
        run_config=ray.train.RunConfig(
            name=checkpoints.name,
            storage_path=str(checkpoints.parent),
            storage_filesystem=LocalFileSystem(),
            failure_config=ray.train.FailureConfig(max_failures=job.config.max_failures),
        ),
    )


def _work(job: Job, events: Queue) -> None:
    try:
        if not job.folder.corpus("train").exists():
            raise UserError(f"a worker cannot see {job.folder.path}. Put --out on shared storage.")
        fit(job, events.put, _publish)
    except UserError as error:
        # Another try would meet the same problem, so the driver is told at once.
        events.put(error)
        raise


def _publish(shard: Path, destination: Path, standing: Standing) -> None:
    ray.train.report(
        {"step": standing.step, "best_macro_f1": standing.best_score},
        checkpoint=ray.train.Checkpoint(str(shard), LocalFileSystem()),
        checkpoint_dir_name=destination.name,
    )


def _in_background(function: Callable[[], object]) -> Future[object]:
    """Unlike an executor's, this thread does not keep an interrupted command alive."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome
