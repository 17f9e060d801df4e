"""A real Ray cluster on the loopback interface: a head, and a second node that can be killed.

Each node is a tree of processes under a keeper, which is this file run as a script.
"""

import ctypes
import os
import secrets
import select
import shutil
import site
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from servers import free_port, wait_until

SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "no_proxy": "127.0.0.1,localhost",
    "NO_PROXY": "127.0.0.1,localhost",
}
FOR_A_BUSY_MACHINE = {
    "RAY_worker_niceness": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
    "RAY_health_check_period_ms": "1000",
}
OBJECT_STORE_BYTES = 200_000_000
READY = "Ray runtime started"
PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def ray_cluster(head_cpus=1, node_cpus=1, env=None):
    """Gives a `RayCluster`. Both nodes get `env`; with `node_cpus=None` there is only a head."""
    # Ray's sockets live in it, and the path of a socket must be short.
    folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
    cluster = RayCluster(folder, node_cpus, env or {})
    try:
        cluster.start_head(head_cpus)
        if node_cpus is not None:
            cluster.start_node()
        yield cluster
    finally:
        cluster.kill_node()
        cluster.kill_head()
        shutil.rmtree(folder, ignore_errors=True)


class RayCluster:
    """`url` is for `submit --address`, and `address` for RAY_ADDRESS. Either needs `client_env`."""

    def __init__(self, folder, node_cpus, env):
        self.folder, self.node_cpus, self.keepers = folder, node_cpus, {}
        self.port, self.dashboard_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://127.0.0.1:{self.dashboard_port}"
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.client_env = SWITCHES | token | env

    def start_head(self, cpus):
        self._start(
            "head",
            *("-m", "ray.scripts.scripts", "start", "--head", "--block", "--disable-usage-stats"),
            *(f"--num-cpus={cpus}", "--num-gpus=0", f"--object-store-memory={OBJECT_STORE_BYTES}"),
            *(f"--port={self.port}", f"--temp-dir={self.folder / 'ray'}"),
            *("--include-dashboard=true", "--dashboard-host=127.0.0.1"),
            f"--dashboard-port={self.dashboard_port}",
            f"--dashboard-agent-listen-port={free_port()}",
            f"--ray-client-server-port={free_port()}",
            *("--min-worker-port=0", "--max-worker-port=0"),
        )
        wait_until(self._takes_jobs, "the dashboard")

    def start_node(self):
        self._start("node", __file__, "join", self.address, str(self.node_cpus))

    def kill_node(self):
        """As a power cut would: each of its processes gets SIGKILL."""
        self._kill("node")

    def kill_head(self):
        self._kill("head")

    def get(self, path):
        """The body of the dashboard's answer, such as to `/api/jobs/`."""
        headers = {"Authorization": f"Bearer {self.client_env['RAY_AUTH_TOKEN']}"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(self.url + path, headers=headers)) as response:
            return response.read().decode()

    def _takes_jobs(self):
        with suppress(OSError):
            return self.get("/api/jobs/")
        return False

    def _start(self, name, *arguments):
        assert name not in self.keepers, f"the {name} is running already"
        own = {key: self.folder / name / key.lower() for key in ("HOME", "TMPDIR", "XDG_DATA_HOME")}
        for path in own.values():
            path.mkdir(parents=True, exist_ok=True)
        # Ray asks the cloud metadata services where it runs unless it finds this file at home.
        (own["HOME"] / "ray_bootstrap_config.yaml").write_text("{}")
        # A node has no setting of the client's but those that the test gives it.
        env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("AWS_", "RAY_", "MLFLOW_", "HF_", "XDG_"))
        }
        env |= FOR_A_BUSY_MACHINE | self.client_env | {key: str(path) for key, path in own.items()}
        env |= {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}",
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONUNBUFFERED": "1",
            "AUTOSCALER_METRIC_PORT": str(free_port()),
            "DASHBOARD_METRIC_PORT": str(free_port()),
        }
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            keeper = self.keepers[name] = subprocess.Popen(
                [sys.executable, __file__, "keep", sys.executable, *arguments],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=env,
                cwd=own["HOME"],
                start_new_session=True,
            )
        wait_until(lambda: READY in log.read_text() or keeper.poll() is not None, name, 400)
        assert keeper.poll() is None, log.read_text()

    def _kill(self, name):
        if keeper := self.keepers.pop(name, None):
            keeper.communicate()


def _keep(command):
    """Runs a node until it ends or our input closes, as it does even if pytest is killed."""
    # Orphans become our children, so none is missed.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    node = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    while node.poll() is None and not select.select([sys.stdin], [], [], 1)[0]:
        pass
    while members := psutil.Process().children(recursive=True):
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(members, timeout=1)


def _join(address, cpus):
    """What `ray start --address` does, which it refuses while Ray is held to loopback."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    settings = RayParams(
        gcs_address=address,
        node_ip_address="127.0.0.1",
        # In the head's folder, it would remove the code that the head's jobs are running from.
        temp_dir=tempfile.gettempdir(),
        num_cpus=cpus,
        num_gpus=0,
        object_store_memory=OBJECT_STORE_BYTES,
        dashboard_agent_listen_port=free_port(),
    )
    node = Node(settings, head=False, shutdown_at_exit=False, spawn_reaper=False)
    print(READY)
    while not node.dead_processes():
        time.sleep(1)


if __name__ == "__main__":
    if sys.argv[1] == "keep":
        _keep(sys.argv[2:])
    else:
        _join(sys.argv[2], int(sys.argv[3]))
