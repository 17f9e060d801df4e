"""What a run does when its memory, its disk, its store or its numbers fail."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor

from protositex.errors import Outage, UserError
from protositex.places import Place
from protositex.shortages import enough_memory, room_for
from protositex.training.events import Notice, Report
from protositex.training.job import Job

RESUMES = "The same command resumes from the last checkpoint."
LESS_HOST_MEMORY = "Try a higher --accumulation, fewer --workers or a smaller --encoder."
MINUTES_OF_PATIENCE = 30.0
SECONDS_BETWEEN_TRIES = 10.0


@contextmanager
def naming_shortages(job: Job) -> Iterator[None]:
    on_gpu = (
        f"Run again with --accumulation {2 * job.setup.accumulation} or "
        "--activation-checkpointing; training resumes from its last checkpoint."
    )
    with enough_memory(on_gpu, LESS_HOST_MEMORY), room_for(job.folder.root):
        yield


def diverged(symptom: str) -> UserError:
    return UserError(
        f"training has diverged: {symptom}. Train again with --overwrite and a lower "
        "--learning-rate, or --precision fp32."
    )


def check_finite(vectors: Tensor) -> None:
    """A step can ruin the weights though its loss was finite, and no other step may follow."""
    if not vectors.isfinite().all():
        raise diverged("the encoder no longer gives finite vectors")


def await_store(root: Place) -> Iterator[Notice]:
    """Ends as soon as the store that holds `root` answers."""
    deadline = None
    while True:
        try:
            root.exists()
            return
        except Outage as outage:
            if deadline is None:
                deadline = time.monotonic() + 60 * MINUTES_OF_PATIENCE
                patience = f"Waiting up to {MINUTES_OF_PATIENCE:g} minutes for it."
                yield Notice(f"The store of {root} does not answer. {patience}", warning=True)
            if time.monotonic() >= deadline:
                raise Outage(f"{outage}\n{RESUMES}") from outage
        time.sleep(SECONDS_BETWEEN_TRIES)


def outlasting_outages(fit: Callable[[Job, Report], None], job: Job, report: Report) -> None:
    """Trains in this process, and resumes when a store that went away has come back."""
    for restarts_left in reversed(range(job.config.max_failures + 1)):
        try:
            fit(job, report)
            return
        except Outage as outage:
            if not restarts_left:
                raise Outage(f"{outage}\n{RESUMES}") from outage
        for notice in await_store(job.folder.root):
            report(notice)
        gc.collect()  # The failed try's model must leave the GPU before the next is built.
