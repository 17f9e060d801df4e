"""Runs the library's loop on Ray Train workers, and relays its events to the caller."""

import math
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import ray.train
from pyarrow.fs import LocalFileSystem
from ray.exceptions import RayError
from ray.train.torch import TorchConfig, TorchTrainer

from protositex.errors import Outage, UserError
from protositex.places import DiskPlace, Place
from protositex.training.checkpoints import Standing
from protositex.training.events import Event, Notice, Report
from protositex.training.faults import LESS_HOST_MEMORY, RESUMES, await_store
from protositex.training.job import Job
from protositex.training.loop import fit
from ray_jobs.capacity import runs_that_fit
from ray_jobs.cluster import SECONDS_BEFORE_A_WORD, Cluster, on_node
from ray_jobs.embedded_trainer import EmbeddedTrainer, FileRendezvous
from ray_jobs.relay import Relay

RAY_SNAPSHOT = "checkpoint_manager_snapshot.json"
# A run that itself brings its nodes down must still come to an end.
MOST_LOST_NODES = 100
SECONDS_BETWEEN_LOOKS = 0.5


@dataclass(frozen=True)
class Paused:
    """A trial has been evaluated, and waits to hear whether it goes on."""

    step: int
    best_merit: float


@dataclass(frozen=True)
class _Joined:
    node_id: str


def train_on_ray(job: Job, cluster: Cluster, report: Report) -> None:
    # Events are handled on this thread, so that Ctrl-C arrives here as an exception.
    for event in follow(job, cluster, worker_cpus(job, cluster), start_relay()):
        if isinstance(event, Event):
            report(event)


def worker_cpus(job: Job, cluster: Cluster, side_by_side: int = 1) -> float:
    """A worker gets as many threads as it has CPUs."""
    if job.config.worker_cpus or cluster.private_folder is None:
        return job.config.worker_cpus or 1
    share = cluster.cpus / job.setup.workers / side_by_side
    return math.floor(share) or math.floor(100 * share) / 100


def start_relay() -> Any:
    here = on_node(ray.get_runtime_context().get_node_id())
    return ray.remote(Relay).options(num_cpus=0, scheduling_strategy=here).remote()


def follow(job: Job, cluster: Cluster, cpus: float, relay: Any) -> Iterator[Event | Paused | None]:
    """Trains, restarting the workers when they fail. Gives None when there is nothing new.

    Ray Train excuses only a node that was drained first, so the restarts are counted here.
    """
    runs_that_fit(job, cluster.nodes, cpus)
    failures = lost_nodes = 0
    while True:
        outcome = _in_background(make_trainer(partial(_work, job, relay), job, cluster, cpus).fit)
        nodes: set[str] = set()
        refusal, ended = None, False
        overdue = time.monotonic() + SECONDS_BEFORE_A_WORD
        while not ended:
            if not nodes and time.monotonic() > overdue:
                overdue = math.inf
                yield Notice("Waiting for the workers to find room on the cluster, and to start.")
            ended = outcome.done()
            messages = ray.get(relay.take.remote(0 if ended else SECONDS_BETWEEN_LOOKS))
            for message in map(pickle.loads, messages):
                if isinstance(message, _Joined):
                    nodes.add(message.node_id)
                elif isinstance(message, UserError):
                    refusal = refusal or message
                else:
                    yield message
            yield None
        if refusal:
            raise refusal
        if (error := outcome.exception()) is None:
            return
        yield from await_store(job.folder.root)
        if lost_nodes < MOST_LOST_NODES and not all(map(_is_up, nodes)):
            lost_nodes += 1
            yield Notice("A node was lost. Training carries on as soon as there is room.")
        elif failures < job.config.max_failures:
            failures += 1
            yield Notice(f"A worker failed. Restart {failures} of {job.config.max_failures}.")
        else:
            raise UserError(
                f"training failed after {failures} restarts: {cause_of(error)}\nThe details are "
                f"in {job.folder.log}. {RESUMES}"
            ) from error


def cause_of(error: BaseException | None) -> str:
    """Ray's errors run to many lines, and a worker that was killed could not give its reason."""
    text = str(error).strip()
    if "running low on memory" in text:
        return f"a node ran out of memory. {LESS_HOST_MEMORY}"
    if "OOM killer" in text:
        return f"a worker was killed, most often for want of memory. {LESS_HOST_MEMORY}"
    return text.splitlines()[-1]


def make_trainer(work: Callable[[], None], job: Job, cluster: Cluster, cpus: float) -> TorchTrainer:
    setup, checkpoints = job.setup, job.checkpoints
    trainer_class, torch_config = TorchTrainer, TorchConfig()
    if cluster.private_folder is not None:
        trainer_class = EmbeddedTrainer
        torch_config = FileRendezvous(folder=str(cluster.private_folder))
    # The loop prunes and resumes checkpoints itself, so Ray's older list of them is stale.
    (checkpoints / RAY_SNAPSHOT).remove()
    return trainer_class(
        lambda: work(),
        torch_config=torch_config,
        scaling_config=ray.train.ScalingConfig(
            num_workers=setup.workers,
            use_gpu=setup.on_gpu,
            resources_per_worker={"CPU": cpus, "GPU": job.config.worker_gpus * setup.on_gpu},
        ),
        run_config=ray.train.RunConfig(
            name=checkpoints.name,
            storage_path=str(checkpoints).removesuffix(f"/{checkpoints.name}"),
            storage_filesystem=LocalFileSystem() if isinstance(checkpoints, DiskPlace) else None,
        ),
    )


def _work(job: Job, relay: Any) -> None:
    def send(message: object) -> None:
        ray.get(relay.put.remote(pickle.dumps(message)))

    def carry_on(standing: Standing) -> bool:
        if not job.competes:
            return True
        send(Paused(standing.step, standing.best_merit))
        return bool(ray.get(relay.ask.remote(standing.step)))

    send(_Joined(ray.get_runtime_context().get_node_id()))
    try:
        if not job.corpora.exists():
            raise UserError(
                f"a worker cannot see {job.folder.root}. Put --out on S3, or on a shared disk."
            )
        fit(job, send, _publish, carry_on)
    except Outage:
        raise
    except UserError as error:
        # Another try would meet the same problem.
        send(error)
        raise


def _publish(shard: Path, destination: Place, standing: Standing) -> None:
    ray.train.report(
        {"step": standing.step, "best_merit": standing.best_merit},
        checkpoint=ray.train.Checkpoint(str(shard), LocalFileSystem()),
        checkpoint_dir_name=destination.name,
    )


def _is_up(node_id: str) -> bool:
    """Ray takes a while to declare a node dead. A task sent to it waits for that verdict."""
    probe = ray.remote(lambda: None).options(num_cpus=0, scheduling_strategy=on_node(node_id))
    try:
        ray.get(probe.remote())
    except RayError:
        return False
    return True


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
