"""Scores generated documents over Ray Data and in one process, and compares the records.

    python benchmarks/batch_predict.py --documents 200000

The model is a tiny one from the tests. Ray starts embedded, unless RAY_ADDRESS names a cluster
that shares `--folder`.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

MODEL = Path(__file__).resolve().parent.parent / "tests" / "stored" / "format-1-default"
THINGS = ["soup", "bread", "coffee", "bed", "shower", "window", "waiter", "porter", "manager"]
DEGREES = ["very", "quite", "so", "really", "rather"]
QUALITIES = ["cold", "kind", "slow", "lovely", "awful", "fine", "nice", "loud"]
TOLERANCE = 1e-5


def write_documents(folder: Path, count: int, files: int) -> list[str | int]:
    """Gives their ids. One in ten has none, and so is known by its number over all the files."""
    generator = random.Random(0)
    ids: list[str | int] = []
    folder.mkdir()
    for part in range(files):
        with (folder / f"part-{part:04}.jsonl").open("w") as file:
            for number in range(count * part // files + 1, count * (part + 1) // files + 1):
                clauses = [
                    "the {} was {} {}".format(*map(generator.choice, (THINGS, DEGREES, QUALITIES)))
                    for _ in range(generator.randint(1, 3))
                ]
                row = {"id": f"review-{number}"} if number % 10 else {}
                file.write(json.dumps(row | {"text": ", ".join(clauses) + "."}) + "\n")
                ids.append(row.get("id", number))
    return ids


def compare(ids: list[str | int], local: Path, on_ray: Path) -> dict[str, float]:
    expected, found = (
        [json.loads(line) for line in path.read_bytes().splitlines()] for path in (local, on_ray)
    )
    times = Counter(record["id"] for record in found)
    pairs = list(zip(expected, found, strict=False))
    return {
        "records": len(found),
        "ids_not_once": sum(times[one] != 1 for one in ids),
        "out_of_order": sum(one != record["id"] for one, record in zip(ids, found, strict=False)),
        "other_labels": sum(set(first["labels"]) != set(other["labels"]) for first, other in pairs),
        "largest_score_difference": max(
            abs(score - other["scores"][label])
            for first, other in pairs
            for label, score in first["scores"].items()
        ),
    }


def agrees(result: dict[str, float], count: int) -> bool:
    faults = result["ids_not_once"] + result["out_of_order"] + result["other_labels"]
    close = result["largest_score_difference"] <= TOLERANCE
    return result["records"] == count and not faults and close


def _predict(texts: Path, out: Path, *flags: str) -> float:
    began = time.monotonic()
    command = [sys.executable, "-m", "protositex_cli", "predict", str(MODEL), str(texts)]
    subprocess.run([*command, f"--out={out}", "--precision=fp32", *flags], check=True)
    return round(time.monotonic() - began, 1)


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares Ray Data's records with one process's.")
    parser.add_argument("--documents", type=int, default=200_000)
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--workers", default="2")
    parser.add_argument("--folder", help="where to keep the files meanwhile")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        texts, local, on_ray = (Path(folder, n) for n in ("texts", "local.jsonl", "ray.jsonl"))
        ids = write_documents(texts, arguments.documents, arguments.files)
        seconds = {
            "seconds_on_ray": _predict(texts, on_ray, f"--workers={arguments.workers}"),
            "seconds_in_one_process": _predict(texts, local),
        }
        result = compare(ids, local, on_ray)
    print(json.dumps(result | seconds, indent=2))
    return 0 if agrees(result, arguments.documents) else 1


if __name__ == "__main__":
    sys.exit(main())
