"""What starting costs, and how time and memory grow with documents, labels and clauses."""

import json
import resource
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.scale.inputs import long_text, write_rows
from benchmarks.scale.watching import FIRST_STEP, Usage, run_command

Row = dict[str, object]

PREPARED = "Workers: "
ROWS_PER_LABEL = 20


def start(arguments: Namespace, folder: Path) -> Iterator[Row]:
    """`--help`, and `train` on two workers until its first step is done."""

    def help_seconds() -> float:
        began = time.perf_counter()
        command = [sys.executable, "-m", "protositex_cli", "--help"]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began

    yield {"Work": "--help, best of 5", "Seconds": f"{min(help_seconds() for _ in range(5)):.2f}"}
    data = write_rows(folder / "train.jsonl", 500)
    for number, name in enumerate(["making the MLflow store", "again"]):
        flags = f"--out={folder}/run-{number}", f"--encoder={arguments.encoder}", "--workers=2"
        usage = run_command("train", data, *flags, awaited=(FIRST_STEP,), finish=False)
        seconds, cpu = usage.reached[FIRST_STEP]
        yield {"Work": f"train, {name}", "Seconds": f"{seconds:.1f}", "CPU seconds": f"{cpu:.1f}"}


def documents(arguments: Namespace, folder: Path) -> Iterator[Row]:
    """Trains for 100 steps on two workers, and predicts, on a tenth of --size and on all."""
    size = arguments.size or 2_000_000
    for count in (size // 10, size):
        data, out = write_rows(folder / "all.jsonl", count), folder / f"run-{count}"
        flags = f"--out={out}", f"--encoder={arguments.encoder}", "--workers=2", "--steps=100"
        training = run_command("train", data, *flags, awaited=(PREPARED,))
        predicting = run_command("predict", out, data, f"--out={folder}/records.jsonl")
        with (folder / "records.jsonl").open() as records:
            written = sum(1 for _ in records)
        yield {
            "Documents": f"{count:,}",
            "Preparing, CPU s": f"{training.reached[PREPARED][1]:.0f}",
            "Whole run, CPU s": f"{training.cpu_seconds:.0f}",
            "Command, MB": f"{training.peak('protositex_cli'):.0f}",
            "Worker, MB": f"{training.peak('RayTrainWorker'):.0f}",
            "Records": f"{written:,}",
            **_cost("predict", predicting),
        }


def labels(arguments: Namespace, folder: Path) -> Iterator[Row]:
    """Trains for 400 steps and predicts with --top-k 5, on a tenth of --size and on all."""
    size = arguments.size or 2000
    for task in ("single-label", "multi-label"):
        for count in (size // 10, size):
            data, out = folder / "all.jsonl", folder / f"{task}-{count}"
            write_rows(data, ROWS_PER_LABEL * count, count, task == "multi-label")
            flags = f"--out={out}", f"--encoder={arguments.encoder}", "--steps=400"
            training = run_command("train", data, *flags, "--learning-rate=3e-3")
            flags = f"--out={folder}/records.jsonl", "--top-k=5", "--device=cpu"
            predicting = run_command("predict", out, data, *flags)
            scores = json.loads((out / "model" / "model.json").read_text())["training"]["scores"]
            yield {
                "Labels": f"{count:,}, {task}",
                "Rows": f"{ROWS_PER_LABEL * count:,}",
                "Validation micro-F1": f"{100 * scores['validation']['overall']['micro_f1']:.1f}",
                **_cost("train", training),
                **_cost("predict", predicting),
            }


def clauses(arguments: Namespace, folder: Path) -> Iterator[Row]:
    """Explains one document of 100 clauses, then of ten times as many, up to --size."""
    import protositex

    model, size = protositex.load(arguments.model, "cpu"), arguments.size or 10_000
    model.explain(long_text(10))
    before = _peak_megabytes()
    for count in sorted({*(10**power for power in range(2, len(str(size)))), size}):
        text, began = long_text(count), time.process_time()
        model.explain(text)
        yield {
            "Clauses": f"{count:,}",
            "Characters": f"{len(text):,}",
            "CPU seconds": f"{time.process_time() - began:.3f}",
            "Peak memory added, MB": f"{_peak_megabytes() - before:.0f}",
        }


def _cost(command: str, usage: Usage) -> Row:
    return {
        f"{command}, CPU s": f"{usage.cpu_seconds:.0f}",
        f"{command}, MB": f"{usage.peak():.0f}",
    }


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
