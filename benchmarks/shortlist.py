"""Times a pair model's predictions, and measures their accuracy, for shortlists of some sizes."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.command import (
    exit_after,
    make_model_parser,
    markdown,
    percent,
    positive,
    publish,
    split_of,
)
from benchmarks.sets import held_out, read_set, shuffled_subset
from protositex import Document, UserError, load
from protositex.pair.classifier import PairClassifier


def load_pair_model(path: Path) -> PairClassifier:
    model = load(path)
    if not isinstance(model, PairClassifier):
        raise UserError(f"{path} is not a pair model. Name one trained with --recipe pair.")
    return model


def measure(model: PairClassifier, documents: Sequence[Document], repeats: int) -> dict[str, Any]:
    """From texts to records. The time is the best of some, after a call that reads the labels."""
    model.predict(documents[:2])
    tokens: list[int] = []
    table = model.encoder.transformer.get_input_embeddings()
    seconds, cpu_seconds = [], []
    with table.register_forward_pre_hook(lambda _, given: tokens.append(given[0].numel())):
        for _ in range(repeats):
            began, cpu_began = time.perf_counter(), time.process_time()
            records = model.predict(documents)
            seconds.append(time.perf_counter() - began)
            cpu_seconds.append(time.process_time() - cpu_began)
    right = [{*a["labels"]} == {*b.labels} for a, b in zip(records, documents, strict=True)]
    return {
        "accuracy": sum(right) / len(right),
        "tokens": sum(tokens) // repeats,
        "seconds": min(seconds),
        "cpu_seconds": min(cpu_seconds),
    }


def main(argv: Sequence[str]) -> None:
    parser = make_model_parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 10, 5, 2], help="0 for all")
    parser.add_argument("--documents", type=positive, help="measure on a sample of this many")
    parser.add_argument("--repeats", type=positive, default=3)
    arguments = parser.parse_args(argv)
    gold = held_out(read_set(arguments.data, arguments.set), split_of(arguments), arguments.set)
    documents, model = shuffled_subset(gold, arguments.documents), load_pair_model(arguments.model)
    sizes = {
        str(size or "all"): measure(model.with_shortlist(size), documents, arguments.repeats)
        for size in arguments.sizes
    }
    rows = (
        [size, percent(own["accuracy"]), own["tokens"], f"{own['seconds']:.2f}"]
        for size, own in sizes.items()
    )
    facts = {"documents": len(documents), "device": str(model.encoder.device), "sizes": sizes}
    publish(arguments, markdown(["Shortlist", "Accuracy", "Tokens read", "Seconds"], rows), facts)


if __name__ == "__main__":
    exit_after(main)
