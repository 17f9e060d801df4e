"""Trains one model on a set of many labels, and measures it. For a pair model, its links too."""

import random
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks.command import exit_after, make_parser, markdown, percent, positive, split_of
from benchmarks.sets import held_out, read_set
from protositex import Document, UserError, train
from protositex.evaluation.evaluate import evaluate
from protositex.pair.classifier import PairClassifier
from protositex.storage import write_json


def first_of_each_label(documents: Sequence[Document], most: int) -> list[Document]:
    taken: Counter[tuple[str, ...]] = Counter()
    kept = []
    for one in random.Random(0).sample(documents, len(documents)):
        taken[one.labels] += 1
        if taken[one.labels] <= most:
            kept.append(one)
    return kept


def without(labels: Sequence[str], documents: Sequence[Document]) -> list[Document]:
    return [one for one in documents if set(labels).isdisjoint(one.labels)]


def main(argv: Sequence[str]) -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--set", required=True)
    parser.add_argument("--out", type=Path, required=True, help="the run's folder")
    parser.add_argument("--shots", type=positive, help="train on this many examples of each label")
    parser.add_argument("--unseen", type=positive, help="add this many labels only after training")
    parser.add_argument("--all-labels", action="store_true", help="measure with no shortlist")
    parser.add_argument("--reread", type=int, default=10**6, help="as for `protositex evaluate`")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="of the training")
    arguments = parser.parse_args(argv)
    settings = {k: yaml.safe_load(v) for k, _, v in (x.partition("=") for x in arguments.settings)}
    if arguments.unseen and settings.get("recipe") != "pair":
        raise UserError("only a pair model can score unseen labels. Add recipe=pair.")
    splits = read_set(arguments.data, arguments.set)
    gold = held_out(splits, split_of(arguments), arguments.set)
    labels = sorted({label for one in splits.train for label in one.labels})
    unseen = random.Random(0).sample(labels, arguments.unseen or 0)
    shown = first_of_each_label(splits.train, arguments.shots) if arguments.shots else splits.train

    began = time.perf_counter()
    validation = without(unseen, splits.validation)
    model = train(
        without(unseen, shown), arguments.out, validation=validation, write_report=False, **settings
    )
    figures: dict[str, Any] = {
        "set": arguments.set,
        "settings": settings,
        "training_seconds": time.perf_counter() - began,
        "best_step": model.training["step"],
        "validation_accuracy": model.training["scores"]["validation"]["overall"]["accuracy"],
    }
    if isinstance(model, PairClassifier):
        model = model.with_labels(dict.fromkeys(unseen, ""))
        model = model.with_shortlist(0) if arguments.all_labels else model
    has_links = model.spec.pair is not None and not unseen
    measures = evaluate(model, gold, model.cutoffs(), has_links, reread=arguments.reread)
    shares = {"accuracy": measures["overall"]["accuracy"]}
    if unseen:
        for name, own in {"unseen": unseen, "seen": sorted({*labels} - {*unseen})}.items():
            recalls = [measures["per_label"][label]["recall"] for label in own]
            shares[f"recall_of_{name}"] = sum(recalls) / len(recalls)
    figures |= shares | {"links": measures.get("links")}
    write_json(arguments.out / f"{split_of(arguments)}.json", figures)
    print(markdown(["Set", *shares], [[arguments.set, *map(percent, shares.values())]]))


if __name__ == "__main__":
    exit_after(main)
