"""How many workers a cluster has room for, counting the nodes that it can start."""

import math
from dataclasses import dataclass

from protositex.errors import UserError
from protositex.training.job import Job

# Weights, gradients, two moments and a second encoder, and then the libraries and activations.
BYTES_PER_PARAMETER = 24
BYTES_BESIDES = 2.5e9
UNBOUNDED_NODES = 10_000


@dataclass(frozen=True)
class Nodes:
    """Some nodes that are alike."""

    cpus: float
    gpus: float
    memory: float
    count: int


def survey() -> list[Nodes]:
    """The nodes that an autoscaler may run; without one, those that are up."""
    import ray

    scaling = ray._private.state.state.get_cluster_config()
    groups = (
        [(one.resources, one.max_count) for one in scaling.node_group_configs] if scaling else []
    )
    groups = groups or [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    return [
        Nodes(
            resources.get("CPU", 0),
            resources.get("GPU", 0),
            resources.get("memory", math.inf),
            count if count >= 0 else UNBOUNDED_NODES,
        )
        for resources, count in groups
        if count
    ]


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
            "Lower --workers or --worker-cpus, or add nodes."
        )
    # Memory is an estimate, so it holds back trials but refuses no run.
    roomy = sum(min(slots(node), max(node.memory / memory, 1)) // 1 * node.count for node in nodes)
    return max(int(roomy) // workers, 1)
