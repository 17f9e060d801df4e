"""What every contender is given, and how it is timed."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch

from benchmarks.speed.inputs import Genre, generate
from protositex import Document
from protositex.model.pretrained import load_tokenizer


@dataclass(frozen=True)
class Task:
    encoder: str
    genre: Genre
    document_count: int
    zero_stage: int | None
    batch_size: int
    steps: int
    """That are timed."""
    job_steps: int
    """Of the run that they are part of, which decides whether the product compiles."""
    cpu_time: bool
    await_turn: Callable[[], None] | None = None
    """Called once, after what is slow to set up. When it returns, nothing else is running."""

    @cached_property
    def documents(self) -> list[Document]:
        """The same for every contender."""
        return generate(load_tokenizer(self.encoder), self.genre, self.document_count)

    def clock(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.process_time() if self.cpu_time else time.perf_counter()

    def start_turn(self) -> None:
        torch.cuda.empty_cache()
        if self.await_turn:
            self.await_turn()


@dataclass(frozen=True)
class Figure:
    documents_per_second: float
    precision: str
    settings: str
    peak_gib: float | None = field(default_factory=lambda: _peak_gib())


def _peak_gib() -> float | None:
    return torch.cuda.max_memory_allocated() / 2**30 if torch.cuda.is_available() else None


class Timed(Exception):
    """Ends a run whose steps have been timed."""


class StepTimer:
    """The first step compiles, the next few settle, and the rest are timed."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.settled = 1 + max(task.steps // 5, 1)
        self.started = self.documents_per_second = 0.0

    def after_step(self, done: int) -> None:
        task = self.task
        if done == 1:
            task.start_turn()
        elif done == self.settled:
            self.started = task.clock()
        elif done == self.settled + task.steps:
            self.documents_per_second = task.steps * task.batch_size / (task.clock() - self.started)
            raise Timed


def texts_per_second(task: Task, predict: Callable[[list[str]], object], share: int = 1) -> float:
    """From strings to scores in host memory, on one in `share` of the documents."""
    texts = [document.text for document in task.documents[::share]]
    predict(texts[: max(len(texts) // 8, 1)])
    started = task.clock()
    predict(texts)
    return len(texts) / (task.clock() - started)
