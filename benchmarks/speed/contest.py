"""Runs each contender in a process of its own, and times one at a time."""

import multiprocessing
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import distributed
from transformers.utils import logging

from benchmarks.speed import peers, product
from benchmarks.speed.timing import Figure, Task

PRODUCT = "protositex"
Contenders = dict[str, Callable[[Task], Iterator[Figure]]]
TRAINERS: Contenders = {
    PRODUCT: product.train,
    "usual-trainer": partial(peers.trainer, tuned=False),
    "tuned-trainer": partial(peers.trainer, tuned=True),
    "compiled-trainer": partial(peers.trainer, tuned=True, compiled=True),
}
PREDICTORS: Contenders = {
    PRODUCT: product.predict,
    "pipeline": peers.text_pipeline,
    "sorted-loop": peers.sorted_loop,
}
CONTENDERS = {"predict": PREDICTORS, "train": TRAINERS, "zero": TRAINERS}


@dataclass(frozen=True)
class Entry:
    work: str
    texts: str
    contender: str

    def __str__(self) -> str:
        return f"{self.work}/{self.texts}/{self.contender}"


def start(entry: Entry, task: Task, threads: int) -> tuple[Any, Connection]:
    """The process sends None when it is ready, awaits a message, and sends its figures."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_compete, args=(entry, task, threads, theirs))
    process.start()
    return process, ours


def run_together(
    tasks: Sequence[tuple[Entry, Task]], threads: int
) -> Iterator[tuple[Entry, list[Figure] | str]]:
    """All set up side by side, and then take turns. One that fails gives its error."""
    started = [start(entry, task, threads) for entry, task in tasks]
    try:
        errors = [_receive(connection) for _, connection in started]
        for (entry, _), (process, connection), error in zip(tasks, started, errors, strict=True):
            if error is None:
                connection.send("go")
            yield entry, error or _receive(connection)
            process.kill()
    finally:
        for process, _ in started:
            process.kill()
            process.join()


def _receive(connection: Connection) -> Any:
    try:
        return connection.recv()
    except EOFError:
        return "its process ended without a word"


def _compete(entry: Entry, task: Task, threads: int, connection: Connection) -> None:
    def await_turn() -> None:
        connection.send(None)
        connection.recv()

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(threads)
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    try:
        if task.zero_stage is not None:
            _be_the_only_worker()
        contender = CONTENDERS[entry.work][entry.contender]
        connection.send(list(contender(replace(task, await_turn=await_turn))))
    except Exception as error:
        traceback.print_exc()
        connection.send(f"{type(error).__name__}: {error}".splitlines()[0])


def _be_the_only_worker() -> None:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1")
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    store = distributed.HashStore()  # type: ignore[attr-defined]
    distributed.init_process_group(backend, store=store, rank=0, world_size=1)
