"""Times one model through each interface, on one text and on many."""

import json
import os
import socket
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil
import requests

import protositex
from benchmarks.scale.growth import Row
from benchmarks.scale.inputs import rows
from benchmarks.scale.watching import Usage, run_command
from protositex.errors import UserError

REPEATS_OF_ONE = 50
TEXTS_PER_REQUEST = 5000


def interfaces(arguments: Namespace, folder: Path) -> Iterator[Row]:
    """Python, the command and the served model, on one text and on --size of --texts."""
    size = arguments.size or 100_000
    given = protositex.read_texts(arguments.texts or rows(size, 8, multi_label=True))
    texts = list(islice(cycle(document.text for document in given), size))

    def row(name: str, one: float, many: float) -> Row:
        return {
            "CPU time": name,
            "One text, ms": f"{1e3 * one:,.1f}",
            f"{size:,}, s": f"{many:.1f}",
        }

    def timed(name: str, call: Callable[[list[str]], object], clock: Callable[[], float]) -> Row:
        call(texts[:100])
        began = clock()
        for text in texts[:REPEATS_OF_ONE]:
            call([text])
        middle = clock()
        call(texts)
        return row(name, (middle - began) / REPEATS_OF_ONE, clock() - middle)

    model = protositex.load(arguments.model)
    yield timed("Python, predict", model.predict, time.process_time)
    yield timed("Python, explain", model.explain, time.process_time)

    file = folder / "texts.jsonl"
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    for command, suffix in [("predict", "jsonl"), ("explain", "jsonl"), ("predict", "csv")]:
        one, many = (
            run_command(command, arguments.model, source, f"--out={folder}/out.{suffix}")
            for source in (f"--text={texts[0]}", file)
        )
        yield row(f"Command, {command} to .{suffix}", one.cpu_seconds, many.cpu_seconds)

    with _served(arguments.model, folder) as (url, clock):
        yield timed("Served, predict", partial(_ask, url, False), clock)
        yield timed("Served, explain", partial(_ask, url, True), clock)


def _ask(url: str, evidence: bool, texts: list[str]) -> None:
    for first in range(0, len(texts), TEXTS_PER_REQUEST):
        records = [{"text": text} for text in texts[first : first + TEXTS_PER_REQUEST]]
        body: dict[str, Any] = {"dataframe_records": records, "params": {"evidence": evidence}}
        with requests.Session() as session:
            session.trust_env = False  # No proxy, for a server on this machine.
            session.post(url, json=body, timeout=3600).raise_for_status()


@contextmanager
def _served(model: Path, folder: Path) -> Iterator[tuple[str, Callable[[], float]]]:
    """The URL of a server on loopback, and a clock of the CPU time that it has used."""
    from tracking.store import tracking_uri

    run_command("registry", "register", model, "--name=timed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = probe.getsockname()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager=local"]
    command += ["--model-uri=models:/timed/1", f"--host={host}", f"--port={port}", "--timeout=3600"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {"MLFLOW_TRACKING_URI": tracking_uri(), "PATH": path, "TMPDIR": str(folder)}
    with (log := folder / "serve.log").open("w") as file:
        server = psutil.Popen(
            command, stdout=file, stderr=subprocess.STDOUT, env=os.environ | settings
        )

    def clock() -> float:
        (usage := Usage()).look_at(server)
        return usage.cpu_seconds

    try:
        while "Uvicorn running" not in log.read_text():
            if server.poll() is not None:
                raise UserError(f"the server did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.5)
        yield f"http://{host}:{port}/invocations", clock
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*server.children(recursive=True), server]:
                process.kill()
        server.wait()
