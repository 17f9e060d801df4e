"""Does the waiting runs, each in a process of its own, so that one's failure spares the rest."""

import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from benchmarks.cells import Cell
from benchmarks.command import say
from benchmarks.runs import Run, perform
from protositex.errors import UserError

IMPORTED_ON_USE = ("sklearn.cluster", "sklearn.metrics", "transformers.modeling_utils")


def work_through(cells: Sequence[Cell], split: str, jobs: int) -> list[Path]:
    """Gives the folders of the runs that failed."""
    cores = len(os.sched_getaffinity(0))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(cores // jobs, 1)))
    # Otherwise an import that asks for a GPU would leave the forked processes unable to use it.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    # The server imports once, so runs start at once and all have the code of this moment.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *IMPORTED_ON_USE])
    running: dict[Path, BaseProcess] = {}
    failed: list[Path] = []
    try:
        while True:
            for cell in cells:
                for run, own in cell.waiting(split):
                    if len(running) < jobs and run.folder not in (*running, *failed):
                        process = context.Process(target=_perform, args=(run, own))
                        process.start()
                        running[run.folder] = process
                        say(f"{cell.row}, {cell.recipe}, seed {run.config.seed}: {run.folder}")
            if not running:
                return failed
            wait([process.sentinel for process in running.values()])
            for folder in [folder for folder, own in running.items() if not own.is_alive()]:
                if code := running.pop(folder).exitcode:
                    say(f"{folder} failed, with exit code {code}.")
                    failed.append(folder)
    finally:
        for unfinished in running.values():
            unfinished.terminate()
        for unfinished in running.values():
            unfinished.join()


def _perform(run: Run, split: str) -> None:
    # Ctrl-C reaches every process, and the command then asks this one to tidy up and end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The command has already passed on what the library has to say of the data.
    logging.getLogger("protositex.data").setLevel(logging.ERROR)
    try:
        perform(run, split)
    except UserError as error:
        say(f"{run.folder}: {error}")
        sys.exit(1)
