"""`--workers`, with which `predict` and `explain` run over Ray Data."""

import argparse
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protositex.data.documents import Columns, Document
from protositex.errors import UserError
from protositex_cli import options, pair_options
from tracking.locations import local_model

if TYPE_CHECKING:
    from protositex.classifier import Classifier, Thresholds
    from ray_jobs.batch import Pool, Score
    from ray_jobs.cluster import Cluster

Stream = Callable[..., Iterable[Any]]
"""Takes a classifier, documents and thresholds, and gives records."""

SUFFIXES = (".jsonl", ".csv", ".tsv", ".xlsx", ".parquet")
ALL = "auto"
SECONDS_BETWEEN_REPORTS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        metavar="N",
        type=_worker_count,
        help=f"score FILE over Ray Data, on up to N GPUs (or CPUs); `{ALL}` for all of them",
    )


def check_arguments(arguments: argparse.Namespace) -> None:
    if arguments.file is None or arguments.text or arguments.out is None:
        raise UserError("scoring on Ray needs a FILE and an --out, and takes no --text.")
    options.check_output(arguments.out, SUFFIXES, arguments.file)
    if arguments.device not in (None, "cpu", "cuda"):
        raise UserError("Ray gives each worker its GPU, so --device can only be `cpu` or `cuda`.")


def score(
    arguments: argparse.Namespace, stream: Stream, files: list[str], columns: Columns
) -> tuple[Classifier, Generator[str]]:
    """The model, and a line for each row. Ray starts when the first line is asked for."""
    from protositex.description import find_model
    from ray_jobs.cluster import connect

    model = find_model(local_model(arguments.model))
    settings = {"precision": arguments.precision, "threshold": arguments.threshold}
    settings |= pair_options.settings(arguments)
    # A damaged model or a misspelt label should not wait to be found by a worker.
    classifier, thresholds = _loaded(settings | {"device": "cpu"}, model)
    list(stream(classifier, [Document(1, "A trial.")], thresholds))

    def lines() -> Generator[str]:
        with connect() as cluster:
            from ray_jobs.batch import count_rows, score_files

            pool = _choose_pool(arguments, cluster, model)
            counts = dict(zip(files, count_rows(files, columns), strict=True))
            load = partial(_load, stream, settings | {"device": "cuda" if pool.on_gpus else "cpu"})
            yield from _reported(score_files(counts, columns, model, load, pool), counts)

    return classifier, lines()


def _worker_count(text: str) -> str:
    if text != ALL and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"give a number from 1 up, or `{ALL}`")
    return text


def _choose_pool(arguments: argparse.Namespace, cluster: Cluster, model: Path) -> Pool:
    from ray_jobs.batch import Pool
    from ray_jobs.capacity import BYTES_BESIDES

    on_gpus = arguments.device == "cuda" or (arguments.device is None and cluster.gpus > 0)
    # A worker holds the model's files while it loads them, beside its libraries.
    memory = 2 * sum(path.stat().st_size for path in model.rglob("*")) + BYTES_BESIDES
    room = sum(
        int(min(kind.cpus, kind.gpus if on_gpus else max(kind.memory / memory, 1))) * kind.count
        for kind in cluster.nodes
    )
    if not room:
        kind = "GPU" if on_gpus else "CPU"
        raise UserError(f"the cluster has no {kind} to score on. Start a worker node that has one.")
    most = room if arguments.workers == ALL else min(room, int(arguments.workers))
    up = cluster.gpus if on_gpus else int(cluster.cpus)
    return Pool(min(max(up, 1), most), most, on_gpus)


def _loaded(settings: dict[str, Any], model: Path) -> tuple[Classifier, Thresholds]:
    return options.load_model(argparse.Namespace(model=str(model), **settings))


def _load(stream: Stream, settings: dict[str, Any], model: Path) -> Score:
    classifier, thresholds = _loaded(settings, model)
    return lambda documents: map(options.as_line, stream(classifier, documents, thresholds))


def _reported(lines: Iterable[str], counts: dict[str, int]) -> Iterator[str]:
    """Tells of progress in plain lines, which suit a job's log."""
    from protositex_cli.terminal import make_console

    console, total = make_console(stderr=True), sum(counts.values())
    console.print(f"Scoring {total:,} documents.")
    done, last = 0, time.monotonic()
    for done, line in enumerate(lines, 1):
        yield line
        if time.monotonic() - last > SECONDS_BETWEEN_REPORTS:
            console.print(f"{done:,} of {total:,}")
            last = time.monotonic()
    if done != total:
        raise RuntimeError(f"Ray Data gave {done:,} records for {total:,} documents")
    console.print(f"Scored {total:,} documents.")
