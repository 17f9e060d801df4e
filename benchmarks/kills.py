"""Kills `protositex train` at random moments, runs it again, and compares with an unbroken run.

    python -m benchmarks.kills

Each run is killed once in each phase. Flags after `--` go to `train`, as in `-- --workers 2`.
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.command import exit_after, markdown, positive, say
from protositex.description import DESCRIPTION, read_description
from protositex.errors import UserError
from protositex.storage import file_digest

STORED = Path(__file__).resolve().parent.parent / "tests" / "stored"
SECONDS_BETWEEN_LOOKS = 0.002


@dataclass(frozen=True)
class Run:
    """It has an MLflow store of its own, so that the making of one can be killed too."""

    folder: Path
    flags: Sequence[str]

    def start(self) -> subprocess.Popen[bytes]:
        self.folder.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "protositex_cli", "train", "--steps=200"]
        command += [str(STORED / "format-1-run" / "rows.jsonl"), f"--out={self.folder / 'out'}"]
        command += [f"--encoder={STORED / 'format-1-default' / 'encoder'}", *self.flags]
        own = {"XDG_DATA_HOME": str(self.folder), "MLFLOW_TRACKING_URI": "", "RAY_ADDRESS": "local"}
        with (self.folder / "printed").open("wb") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | own)

    def printed(self) -> str:
        return (self.folder / "printed").read_text(errors="replace")

    def has(self, pattern: str) -> bool:
        try:
            return any(self.folder.glob(pattern))
        except FileNotFoundError:
            return False

    def model(self) -> dict[str, Any] | None:
        """All of it but the run's id. None if there is none."""
        if not (model := self.folder / "out" / "model").exists():
            return None
        description = read_description(model)
        del description["training"]["run_id"]
        files = {str(p.relative_to(model)): file_digest(p) for p in model.rglob("*.*")}
        return files | {DESCRIPTION: description}

    def statuses(self) -> list[str]:
        with closing(sqlite3.connect(self.folder / "protositex" / "mlflow.db")) as store:
            return [status for (status,) in store.execute("SELECT status FROM runs")]


def _is_stepping(run: Run) -> bool:
    return "At this pace" in run.printed()


# How each phase shows, from outside. The kill comes at a random moment before the next begins.
PHASES: dict[str, Callable[[Run], bool]] = {
    "starting": lambda run: True,
    "opening MLflow": lambda run: run.has("protositex/*mlflow.db*"),
    "stepping": _is_stepping,
    "writing a checkpoint": lambda run: _is_stepping(run) and run.has("out/.*scratch*/*/shard"),
    "finishing": lambda run: "Finishing the best" in run.printed(),
    "saving the model": lambda run: run.has("out/.model.*.partial") or run.has("out/model"),
    "recording the model": lambda run: run.has("out/model"),
}
FOLLOWED_BY = {
    "starting": "opening MLflow",
    "opening MLflow": "stepping",
    "stepping": "finishing",
    "finishing": "saving the model",
}


def time_phases(run: Run) -> dict[str, float]:
    """Runs to the end. Gives the seconds of each phase."""
    process, began = run.start(), []
    for has_begun in PHASES.values():
        _wait_until(has_begun, run, process)
        began.append(time.monotonic())
    _expect_success(run, process)
    began.append(time.monotonic())
    seconds = {phase: began[at + 1] - began[at] for at, phase in enumerate(PHASES)}
    # The steps that follow the first checkpoint are steps still, and a checkpoint is brief.
    stepping = seconds["stepping"] + seconds["writing a checkpoint"] / 2
    return seconds | {"stepping": stepping, "writing a checkpoint": 0.01}


def kill_in(run: Run, phase: str, delay: float) -> bool:
    """False if the command ended first. A phase that is quicker than `delay` is cut at its end."""
    process = run.start()
    has_ended = PHASES[FOLLOWED_BY[phase]] if phase in FOLLOWED_BY else lambda run: False
    try:
        _wait_until(PHASES[phase], run, process)
        deadline = time.monotonic() + delay
        _wait_until(lambda run: time.monotonic() >= deadline or has_ended(run), run, process)
    finally:
        process.kill()
    if process.wait() >= 0:
        _expect_success(run, process)
    return process.returncode < 0


def _wait_until(
    has_begun: Callable[[Run], bool], run: Run, process: subprocess.Popen[bytes]
) -> None:
    while process.poll() is None and not has_begun(run):
        time.sleep(SECONDS_BETWEEN_LOOKS)


def _expect_success(run: Run, process: subprocess.Popen[bytes]) -> None:
    if process.wait():
        raise UserError(f"the command failed:\n{run.printed()}")


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description="Kills training runs, and compares their models.")
    parser.add_argument("--kills", type=positive, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("flags", nargs="*", help="more flags for train")
    arguments = parser.parse_args(argv)
    generator, kills = random.Random(arguments.seed), 0
    rows: list[list[object]] = []
    with tempfile.TemporaryDirectory(prefix="protositex-") as temporary:
        unbroken = Run(Path(temporary, "unbroken"), arguments.flags)
        seconds, expected = time_phases(unbroken), unbroken.model()
        while kills < arguments.kills:
            run, phases = Run(Path(temporary, str(len(rows))), arguments.flags), []
            for phase in PHASES:
                delay = generator.uniform(0, seconds[phase])
                if kills < arguments.kills and kill_in(run, phase, delay):
                    kills += 1
                    phases.append(phase)
                    say(f"Kill {kills}: {delay:.3f} s, at most, into {phase}.")
                    if run.model() not in (None, expected):
                        raise UserError(f"a kill in {phase} left another model.")
            _expect_success(run, run.start())
            rows.append([len(phases), run.model() == expected, ", ".join(run.statuses())])
    print(markdown(["Kills", "Same model, byte for byte", "MLflow runs"], rows))
    if any(row[1:] != [True, "FINISHED"] for row in rows):
        raise UserError("a run that was killed did not end as the unbroken one did.")


if __name__ == "__main__":
    exit_after(main)
