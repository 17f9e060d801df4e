"""Scores files over Ray Data. Import it inside `connect()`.

Workers read the files twice. The first pass finds bad rows before any is scored, and counts each
file's rows, so that a row without an id gets the number that one process would give it.
"""

import logging
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, DataContext, TaskPoolStrategy
from ray.exceptions import RayError, RayTaskError

from protositex.data.documents import Columns, Document
from protositex.errors import UserError
from ray_jobs.files import texts_of_file

Score = Callable[[list[Document]], Iterable[str]]
"""Gives a line for each document."""

DOCUMENTS_IN_A_TASK = 2048
# Reading is far quicker than scoring. A second reader only hides the next file's download.
READERS = 2


@dataclass(frozen=True)
class Pool:
    """The processes that hold a copy of the model."""

    first: int
    most: int
    on_gpus: bool


def count_rows(files: list[str], columns: Columns) -> list[int]:
    count = ray.remote(_count_rows)
    with _user_errors():
        return list(ray.get([count.remote(file, columns) for file in files]))


def score_files(
    counts: dict[str, int], columns: Columns, model: Path, load: Callable[[Path], Score], pool: Pool
) -> Iterator[str]:
    """Streams the lines in the input's order. Each worker calls `load` on its copy of `model`."""
    _set_up_ray_data()
    starts = accumulate(counts.values(), initial=1)
    files = [
        {"file": file, "first": first, "rows": rows}
        for (file, rows), first in zip(counts.items(), starts, strict=False)
        if rows
    ]
    if not files:
        return
    # Sent through Ray, so that all workers have one version, even if an alias moves meanwhile.
    model_files = {
        path.relative_to(model): ray.put(path.read_bytes())
        for path in model.rglob("*")
        if path.is_file()
    }
    scored = (
        ray.data.from_items(files, override_num_blocks=len(files))
        # Readers reserve no CPU, or a pool that took them all would wait for ever.
        .map_batches(
            partial(_read, columns=columns),
            batch_format="pyarrow",
            num_cpus=0,
            compute=TaskPoolStrategy(min(READERS, len(files))),
        )
        .map_batches(
            _Scorer,
            fn_constructor_args=[model_files, load],
            batch_format="pyarrow",
            batch_size=1,
            num_cpus=1,
            num_gpus=int(pool.on_gpus),
            compute=ActorPoolStrategy(min_size=1, initial_size=pool.first, max_size=pool.most),
        )
    )
    batches: Iterable[pa.Table] = scored.iter_batches(batch_size=None, batch_format="pyarrow")
    with _user_errors():
        for batch in batches:
            for lines in batch["lines"].to_pylist():
                yield from lines


def _set_up_ray_data() -> None:
    context = DataContext.get_current()
    context.execution_options.preserve_order = True
    # A row holds one task's documents, and is passed on as soon as it is made.
    context.target_max_block_size = 1
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _count_rows(file: str, columns: Columns) -> int:
    if "://" not in file and not Path(file).exists():
        raise UserError(
            f"the node {ray.util.get_node_ip_address()} cannot see {file}. Put it on a disk that "
            "all nodes share or on S3, or use `protositex submit`, which copies it."
        )
    return sum(1 for _ in texts_of_file(file, columns))


def _read(files: pa.Table, columns: Columns) -> Iterator[pa.Table]:
    for entry in files.to_pylist():
        documents, rows = texts_of_file(entry["file"], columns, entry["first"]), 0
        while chunk := list(islice(documents, DOCUMENTS_IN_A_TASK)):
            rows += len(chunk)
            # Pickled, since an Arrow column cannot hold ids of which only some are numbers.
            yield pa.table({"documents": pa.array([pickle.dumps(chunk)], pa.large_binary())})
        if rows != entry["rows"]:
            raise UserError(f"{entry['file']} changed while it was read. Run the command again.")


class _Scorer:
    def __init__(self, model_files: dict[Path, Any], load: Callable[[Path], Score]) -> None:
        with tempfile.TemporaryDirectory(prefix="protositex-") as folder:
            for name, content in model_files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(ray.get(content))
            self.score = load(Path(folder))

    def __call__(self, batch: pa.Table) -> pa.Table:
        lines = [list(self.score(pickle.loads(chunk))) for chunk in batch["documents"].to_pylist()]
        return pa.table({"lines": pa.array(lines, pa.large_list(pa.large_string()))})


@contextmanager
def _user_errors() -> Iterator[None]:
    """Takes a worker's `UserError` out of the traceback that Ray wraps it in."""
    try:
        yield
    except RayError as error:
        if isinstance(error, RayTaskError) and isinstance(error.cause, UserError):
            raise UserError(str(error.cause)) from None
        raise
