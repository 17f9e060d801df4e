"""The train command on two real Ray workers: what it touches, and what it survives."""

import ipaddress
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from support import COMMAND, flags, largest_difference, mlflow_runs, model_weights, run_command

# Checkpoints come at steps 60, 90, 120 and 150: none is the end of an epoch of 200 documents.
STEPS = 150


@pytest.fixture(scope="module")
def arguments(encoder, data):
    """Paths are relative, although the workers run in another directory."""
    settings = flags(encoder=os.path.relpath(encoder, data), steps=STEPS, workers=2, batch_size=14)
    settings += flags(warm_up=0.2)
    return lambda out: [
        "train",
        ".",
        "--out",
        os.path.relpath(out, data),
        *settings,
        "--precision=fp32",
    ]


class Watched:
    """A running command, with every process that it starts and every port that they open."""

    def __init__(self, arguments, cwd, env):
        self.process = psutil.Popen(
            [*COMMAND, *arguments],
            cwd=cwd,
            env=os.environ | env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A background shell hands its children an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.started, self.listening, self.homes = set(), set(), {}

    def watch_until(self, condition):
        deadline = time.monotonic() + 400
        while self.process.poll() is None and not condition():
            assert time.monotonic() < deadline
            with suppress(psutil.Error):
                for child in self.process.children(recursive=True):
                    self.started.add(child)
                    self.homes[child.name()] = child.environ().get("HOME")
                    sockets = child.net_connections("tcp")
                    self.listening |= {one.laddr.ip for one in sockets if one.status == "LISTEN"}
            time.sleep(0.2)

    def wait(self):
        self.watch_until(lambda: False)
        self.errors = self.process.stderr.read()
        return self.process.returncode

    def workers(self):
        return [one for one in self.survivors() if "RayTrainWorker" in " ".join(one.cmdline())]

    def survivors(self):
        alive = []
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive


@contextmanager
def watched(arguments, cwd, **env):
    run = Watched(arguments, cwd, env)
    try:
        yield run
    finally:
        for process in [run.process, *run.survivors()]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        run.process.stderr.close()


def has_checkpoint(out, step):
    return lambda: (out / "checkpoints" / f"step-{step:08d}" / "manifest.json").exists()


def statuses(out):
    return [run.info.status for run in mlflow_runs(out)[1]]


@contextmanager
def recording_proxy():
    """Stands between a process and the web: it notes each request, and forwards none."""
    requested = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested.append(self.path)
            self.send_error(502)

        do_POST = do_PUT = do_CONNECT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield {"http_proxy": address, "https_proxy": address, "no_proxy": ""}, requested
        server.shutdown()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, arguments, data):
    out, home = tmp_path_factory.mktemp("unbroken"), tmp_path_factory.mktemp("home")
    with (
        recording_proxy() as (proxy, requested),
        watched(arguments(out), data, HOME=str(home), **proxy) as run,
    ):
        assert run.wait() == 0, run.errors
        run.left_behind, run.requested, run.home, run.out = run.survivors(), requested, home, out
    return run


def test_two_workers_train_under_zero_2_with_sharded_checkpoints(unbroken):
    assert "DeepSpeed ZeRO-2" in unbroken.errors
    assert len(list(unbroken.out.glob(f"checkpoints/*{STEPS}/encoder-*.safetensors"))) == 2
    assert statuses(unbroken.out) == ["FINISHED"]
    assert "RayTrainWorker" in (unbroken.out / "train.log").read_text()
    assert "RayTrainWorker" not in unbroken.errors


def test_the_embedded_cluster_listens_on_loopback_and_calls_nobody(unbroken):
    addresses = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in unbroken.listening]
    assert addresses and all(address.is_loopback for address in addresses)
    assert unbroken.requested == []


def test_the_embedded_cluster_leaves_nothing_behind(unbroken):
    assert unbroken.left_behind == []
    assert list(unbroken.home.iterdir()) == []
    assert not Path(unbroken.homes["raylet"]).exists()


def test_a_killed_worker_costs_no_weight(tmp_path, arguments, data, unbroken):
    with watched(arguments(tmp_path), data) as run:
        run.watch_until(has_checkpoint(tmp_path, 60))
        run.workers()[0].kill()
        assert run.wait() == 0, run.errors
    assert "Resuming from step" in run.errors
    assert largest_difference(model_weights(tmp_path), model_weights(unbroken.out)) == 0
    assert statuses(tmp_path) == ["FINISHED"]


def test_ctrl_c_and_a_killed_command_resume_to_the_same_model(tmp_path, arguments, data, unbroken):
    out = tmp_path / "run"
    with watched(arguments(out), data) as run:
        run.watch_until(has_checkpoint(out, 60))
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.wait() == 130 and "Traceback" not in run.errors
        assert run.survivors() == []
    assert statuses(out) == ["KILLED"]

    with watched(arguments(out), data) as run:
        run.watch_until(has_checkpoint(out, 90))
        run.process.kill()
        run.process.wait()
        psutil.wait_procs(run.survivors(), timeout=20)
        assert run.survivors() == []
        assert not Path(run.homes["raylet"]).exists()

    assert statuses(out) == ["RUNNING"]
    resumed = run_command(*arguments(out), cwd=data)
    assert resumed.returncode == 0 and "Resuming from step" in resumed.stderr
    assert largest_difference(model_weights(out), model_weights(unbroken.out)) == 0
    assert statuses(out) == ["FINISHED"]
