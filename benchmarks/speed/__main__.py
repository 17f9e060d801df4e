"""Times training and prediction beside what users would run instead, on generated documents."""

import argparse
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

from benchmarks.command import exit_after, markdown, positive, say
from benchmarks.speed.contest import CONTENDERS, PRODUCT, Entry, run_together
from benchmarks.speed.inputs import GENRES, SHAPES, write_random_encoder
from benchmarks.speed.timing import Figure, Task
from protositex import UserError
from protositex.storage import write_json

# With fewer, the Trainer groups fewer than its usual 50 batches by length.
BATCHES = 200
ENTRIES = [
    Entry(work, texts, contender)
    for work, contenders in CONTENDERS.items()
    for texts in reversed(GENRES)
    for contender in contenders
]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="patterns of WORK/TEXTS/CONTENDER, as in 'train/*' (default: all)")
    encoder = parser.add_mutually_exclusive_group(required=True).add_argument
    encoder("--encoder", help="a Hugging Face encoder, by name or folder")
    encoder("--random-weights", nargs="?", const="roberta-large", choices=SHAPES, help="its shape")
    add("--batch-size", type=positive, help="documents in a step (default: 64, or 16 on a CPU)")
    add("--steps", type=positive, default=50, help="timed steps (default: 50)")
    add("--job-steps", type=positive, default=5000, help="of the whole run (default: 5000)")
    add("--tokens", type=positive, help="to predict on (default: 1,000,000, or 40,000 on a CPU)")
    add("--threads", type=positive, default=os.cpu_count(), help="default: all")
    add("--cpu-time", action="store_true", help="count CPU time, for one thread on a busy machine")
    add("--at-once", type=positive, default=1, help="contenders that set up side by side")
    add("--out", type=Path, help="also write the figures to this JSON file, as they come")
    return parser


def make_tasks(arguments: argparse.Namespace, encoder: str) -> list[tuple[Entry, Task]]:
    on_gpu = torch.cuda.is_available()
    batch_size = arguments.batch_size or (64 if on_gpu else 16)
    tokens = arguments.tokens or (1_000_000 if on_gpu else 40_000)

    def task(entry: Entry) -> Task:
        genre = GENRES[entry.texts]
        return Task(
            encoder,
            genre,
            max(tokens // genre.mean, 64) if entry.work == "predict" else BATCHES * batch_size,
            2 if entry.work == "zero" else None,
            batch_size,
            arguments.steps,
            arguments.job_steps,
            arguments.cpu_time,
        )

    return [(entry, task(entry)) for entry in chosen(arguments.rows)]


def chosen(patterns: Sequence[str]) -> list[Entry]:
    """In the order of the patterns."""
    entries: list[Entry] = []
    for pattern in patterns or ["*"]:
        if not (matching := [entry for entry in ENTRIES if fnmatch(str(entry), pattern)]):
            raise UserError(f"{pattern!r} matches none of: {', '.join(map(str, ENTRIES))}.")
        entries += [entry for entry in matching if entry not in entries]
    return entries


def table(results: dict[Entry, list[Figure]]) -> str:
    rows = []
    for entry in sorted(results, key=ENTRIES.index):
        ours = results.get(Entry(entry.work, entry.texts, PRODUCT))
        for one in results[entry]:
            speed = one.documents_per_second
            memory = "" if one.peak_gib is None else f"{one.peak_gib:.1f}"
            ratio = f"{ours[0].documents_per_second / speed:.2f}×" if ours else ""
            rows.append([entry, one.precision, one.settings, f"{speed:,.1f}", memory, ratio])
    return markdown(["Row", "Precision", "Settings", "Documents/s", "GiB", "Speed-up"], rows)


def describe_machine(arguments: argparse.Namespace) -> str:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else platform.machine()
    return (
        f"{arguments.encoder or arguments.random_weights + ' with random weights'} on {device}, "
        f"threads: {arguments.threads}, {'CPU' if arguments.cpu_time else 'wall'} time, "
        f"torch {torch.__version__}, transformers {transformers.__version__}"
    )


def main(words: Sequence[str]) -> None:
    arguments = make_parser().parse_args(words)
    chosen(arguments.rows)
    if arguments.job_steps < 20 * arguments.steps:
        raise UserError("give --job-steps at least 20 times --steps, so no evaluation is timed.")
    results: dict[Entry, list[Figure]] = {}
    failed = []
    with TemporaryDirectory() as folder:
        if arguments.random_weights:
            write_random_encoder(Path(folder), arguments.random_weights)
        tasks = make_tasks(arguments, arguments.encoder or folder)
        machine = describe_machine(arguments)
        for first in range(0, len(tasks), arguments.at_once):
            group = tasks[first : first + arguments.at_once]
            for entry, outcome in run_together(group, arguments.threads):
                if isinstance(outcome, str):
                    failed.append(f"{entry} failed: {outcome}")
                    continue
                results[entry] = outcome
                say(f"{entry}: {max(one.documents_per_second for one in outcome):,.1f} a second")
                if arguments.out:
                    figures = {str(name): list(map(asdict, own)) for name, own in results.items()}
                    write_json(arguments.out, {"machine": machine, "figures": figures})
    print(f"{machine}\n\n{table(results)}")
    if failed:
        raise UserError("\n".join(failed))


if __name__ == "__main__":
    exit_after(main)
