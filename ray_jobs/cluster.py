"""Connects to Ray: the cluster that RAY_ADDRESS names, or a private one inside this command.

Ray reads some of its switches when it is imported, so this module imports it only after
setting them. Import `ray_jobs.train` inside `connect()`.
"""

import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protositex.environment import TRUST_REMOTE_CODE, environment, remote_code_is_trusted
from protositex.errors import UserError
from ray_jobs.capacity import AUTOSCALING, Nodes, survey

if TYPE_CHECKING:
    from protositex.training.job import Hardware

logger = logging.getLogger("protositex")

SECONDS_BEFORE_A_WORD = 60
NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
LOOPBACK_ONLY = {
    # Despite its name, this keeps Ray on loopback on Linux too, and stops its address look-up.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "NCCL_SOCKET_IFNAME": LOOPBACK,
}
# Only events pass through the object store.
OBJECT_STORE_BYTES = 200_000_000


@dataclass(frozen=True)
class Cluster:
    cpus: float
    gpus: int
    """Those that are up; if an autoscaler has started none yet, those of one node."""
    nodes: list[Nodes]
    private_folder: Path | None
    """The embedded cluster's temporary folder. None for a cluster of the user's."""


def cluster_was_named() -> bool:
    return os.environ.get("RAY_ADDRESS", "local") not in ("", "local")


@contextmanager
def connect() -> Iterator[Cluster]:
    with _join() if cluster_was_named() else _embed() as private_folder:
        import ray

        resources, nodes = ray.cluster_resources(), survey()
        gpus = resources.get("GPU") or max(node.gpus for node in nodes)
        yield Cluster(resources.get("CPU", 0), int(gpus), nodes, private_folder)


def cluster_hardware(cluster: Cluster) -> Hardware:
    """Asks a node that will train, since the machine that runs the command may have no GPU."""
    import ray

    from protositex.training.choices import local_hardware

    if not cluster.gpus and not any(node.cpus for node in cluster.nodes):
        raise UserError(
            f"the cluster has no node with CPUs. Add one or, if they autoscale, set {AUTOSCALING}."
        )
    # A sliver is enough to be sent to such a node.
    cpus, gpus = (0, 0.01) if cluster.gpus else (0.01, 0)
    answer = ray.remote(num_cpus=cpus, num_gpus=gpus, max_calls=1)(local_hardware).remote()
    if not ray.wait([answer], timeout=SECONDS_BEFORE_A_WORD)[0]:
        logger.info("Waiting for a node to train on.")
    return replace(ray.get(answer), gpus=cluster.gpus)


def on_node(node_id: str) -> Any:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(node_id, soft=False)


@contextmanager
def _join() -> Iterator[None]:
    with environment(NO_USAGE_REPORTS):
        import ray

        # The workers of a cluster that is already up do not inherit this environment.
        trust = {"env_vars": {TRUST_REMOTE_CODE: "1"}} if remote_code_is_trusted() else None
        with ray.init(logging_level=logging.WARNING, runtime_env=trust):
            yield


@contextmanager
def _embed() -> Iterator[Path]:
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    # One node is never preempted alone, so the process that would watch for that is saved.
    quick = {
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        # Workers that start ahead of need would lack the real home, and never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
    }
    with (
        _private_folder() as folder,
        environment(NO_USAGE_REPORTS | LOOPBACK_ONLY | no_proxy_for_loopback() | token | quick),
    ):
        import ray

        if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
            raise RuntimeError("Ray was imported before connect(), and would not stay on loopback")
        # Ray asks the cloud metadata services where it runs unless it finds this file at home.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        # Workers get the real home back, for the model cache and the user's credentials.
        workers = {
            "env_vars": {"HOME": str(Path.home())},
            "worker_process_setup_hook": "protositex.imports.collect_less_often",
        }
        try:
            with environment({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    runtime_env=workers,
                    _temp_dir=str(folder),
                )
            yield folder
        finally:
            ray.shutdown()


def no_proxy_for_loopback() -> dict[str, str]:
    """Ray's own calls carry its token, and must not go through the user's web proxy."""
    theirs = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = "*" if theirs == "*" else ",".join(filter(None, [theirs, "127.0.0.1,localhost,::1"]))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


@contextmanager
def _private_folder() -> Iterator[Path]:
    """Neither the folder nor any process started inside this block outlives it."""
    # Ray's sockets live in it, and the path of a socket must be short.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 10 else "/tmp"
    folder = tempfile.mkdtemp(prefix="protositex-", dir=parent)
    reaper = [sys.executable, "-P", str(Path(__file__).with_name("reaper.py"))]
    # In a session of its own, where Ctrl-C does not reach it.
    process = subprocess.Popen(
        [*reaper, str(os.getpid()), folder], stdin=subprocess.PIPE, start_new_session=True
    )
    try:
        yield Path(folder)
    finally:
        process.communicate()
