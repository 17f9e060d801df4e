"""Real S3 and MLflow servers, on free ports of the loopback interface."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil

BUCKET = "bucket"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextmanager
def serving(command, port, log, env=None):
    """Runs a server until the block ends."""
    with log.open("a") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, env=os.environ | (env or {}), cwd=log.parent
        )
    try:
        wait_until(lambda: is_listening(port) or process.poll() is not None, f"port {port}")
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill_tree(process)


class Line:
    """The way to a server on the loopback interface. It can be `cut`, or `silent`."""

    def __init__(self, url):
        self.state = "up"
        self._server = "127.0.0.1", int(url.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.state = "cut"
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                while self.state == "silent":
                    time.sleep(0.05)
                if self.state == "cut" or not (data := source.recv(1 << 16)):
                    return
                (server if source is client else client).sendall(data)


@contextmanager
def s3_server(folder):
    """Gives the `AWS_*` settings of a store that has one empty bucket, `BUCKET`."""
    import boto3

    port = free_port()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "test-key-id",
        "AWS_SECRET_ACCESS_KEY": "test-secret-key",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with serving(command, port, folder / "s3.log"):
        session = boto3.Session(settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"])
        client = session.client("s3", "us-east-1", endpoint_url=settings["AWS_ENDPOINT_URL"])
        client.create_bucket(Bucket=BUCKET)
        yield settings


@contextmanager
def mlflow_server(folder, s3_settings=None):
    """Gives its URI. With `s3_settings`, artifacts go to that store."""
    port = free_port()
    artifacts = f"s3://{BUCKET}/mlflow" if s3_settings else str(folder / "artifacts")
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"),
        f"--port={port}",
        f"--backend-store-uri=sqlite:///{folder / 'mlflow.db'}",
        f"--default-artifact-root={artifacts}",
        "--no-serve-artifacts",
    ]
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **(s3_settings or {})}
    with serving(command, port, folder / "mlflow.log", env):
        yield f"http://127.0.0.1:{port}"
