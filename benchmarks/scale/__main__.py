"""Prints one table of costs. Memory is the peak of a process, without the files that it maps."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.batch_predict import MODEL
from benchmarks.command import exit_after, markdown, positive, say
from benchmarks.scale.growth import clauses, documents, labels, start
from benchmarks.scale.inputs import ENCODER
from benchmarks.scale.interfaces import interfaces
from protositex.environment import environment

ON_THIS_MACHINE = {"MLFLOW_TRACKING_URI": "", "MLFLOW_REGISTRY_URI": "", "RAY_ADDRESS": "local"}
PARTS = {part.__name__: part for part in (start, documents, labels, clauses, interfaces)}


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale",
        description=__doc__,
        epilog="\n".join(f"{name}: {part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--size", type=positive, help="how many documents, labels or clauses")
    parser.add_argument("--encoder", default=ENCODER, help="to train (default: a tiny one)")
    parser.add_argument("--model", type=Path, default=MODEL, help="to time (default: a tiny one)")
    parser.add_argument(
        "--texts", type=Path, help="a file, repeated to --size (default: generated)"
    )
    arguments = parser.parse_args(argv)
    rows = []
    # The runs and the model are recorded in a store that ends with this command.
    with TemporaryDirectory() as folder, environment(ON_THIS_MACHINE | {"XDG_DATA_HOME": folder}):
        for row in PARTS[arguments.part](arguments, Path(folder)):
            say("; ".join(f"{name}: {cell}" for name, cell in row.items()))
            rows.append(row)
    header = list(rows[-1])
    print(markdown(header, ([row.get(name, "–") for name in header] for row in rows)))


if __name__ == "__main__":
    exit_after(main)
