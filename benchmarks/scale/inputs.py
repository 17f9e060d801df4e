"""Generated documents in the words of the tests' tiny encoder, so that nothing is downloaded."""

import json
import random
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from benchmarks.batch_predict import DEGREES, MODEL, QUALITIES, THINGS

ENCODER = MODEL / "encoder"
SIGNS = [*THINGS, *DEGREES, *QUALITIES]


def clause(generator: random.Random) -> str:
    return "the {} was {} {}".format(*map(generator.choice, (THINGS, DEGREES, QUALITIES)))


def long_text(clauses: int) -> str:
    generator = random.Random(0)
    return "".join(clause(generator) + generator.choice([", ", ". "]) for _ in range(clauses))


def rows(count: int, labels: int, multi_label: bool, seed: int = 0) -> Iterator[dict[str, object]]:
    """Four words stand for each label, in a clause of their own. No two texts are alike."""
    generator = random.Random(seed)
    signs = random.Random(0).sample(list(combinations(SIGNS, 4)), labels)
    for number in range(count):
        own = sorted({number % labels, *[generator.randrange(labels)] * (multi_label * number % 2)})
        clauses = [" ".join(generator.sample(signs[label], 4)) for label in own]
        yield {
            "id": number,
            "text": ", ".join(clauses) + f". we left early {seed}x{number:x}.",
            "labels": [f"label-{label}" for label in own],
        }


def write_rows(
    path: Path, count: int, labels: int = 8, multi_label: bool = True, seed: int = 0
) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows(count, labels, multi_label, seed))
    return path
