"""How many workers a cluster has room for, counting the nodes that it can start."""

import math
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from protositex.errors import UserError

if TYPE_CHECKING:
    from protositex.training.job import Job

# Weights, gradients, two moments, the best state and a second encoder; then libraries, activations.
BYTES_PER_PARAMETER = 28
BYTES_BESIDES = 2.5e9
AUTOSCALING = "PROTOSITEX_AUTOSCALING"


@dataclass(frozen=True)
class Nodes:
    """Some nodes that are alike."""

    cpus: float
    gpus: float
    memory: float
    count: int


def survey() -> list[Nodes]:
    """The nodes that are up or, beside the head, those that an autoscaler may start."""
    import ray

    up = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    promised = promised_nodes()
    return promised + [
        Nodes(own.get("CPU", 0), own.get("GPU", 0), own.get("memory", math.inf), 1)
        for own in up
        if not promised or "node:__internal_head__" in own
    ]


def promised_nodes() -> list[Nodes]:
    """Ray does not tell a job how far its autoscaler may go, so the cluster's owner does."""
    text = os.environ.get(AUTOSCALING)
    if not text:
        return []
    if not (found := re.fullmatch(r"nodes=([1-9]\d*),cpus=(\d+),gpus=(\d+)", text)):
        raise UserError(f"cannot read {AUTOSCALING}={text}. Write nodes=8,cpus=6,gpus=1.")
    count, cpus, gpus = map(int, found.groups())
    return [Nodes(cpus, gpus, math.inf, count)]


def runs_that_fit(job: Job, nodes: list[Nodes], cpus: float) -> int:
    """How many runs like this one can train at once, if each worker takes `cpus`.

    Raises an error for one that never could, which Ray would leave waiting for ever.
    """
    workers, gpus = job.setup.workers, job.config.worker_gpus * job.setup.on_gpu
    memory = BYTES_PER_PARAMETER * job.encoder_parameters + BYTES_BESIDES

    def slots(node: Nodes) -> int:
        by_cpus = int(node.cpus / cpus + 1e-9)
        return min(by_cpus, int(node.gpus) * int(1 / gpus + 1e-9)) if gpus else by_cpus

    room = sum(slots(node) * node.count for node in nodes)
    if room < workers:
        each = f"{cpus:g} CPU" + (f" and {gpus:g} GPU" if gpus else "")
        raise UserError(
            f"there is room for {room} workers with {each} each, and {workers} are needed. "
            f"Lower --workers or --worker-cpus, or add nodes. If they autoscale, set {AUTOSCALING}."
        )
    # Memory is an estimate, so it holds back trials but refuses no run.
    roomy = sum(min(slots(node), max(node.memory / memory, 1)) // 1 * node.count for node in nodes)
    return max(int(roomy) // workers, 1)
