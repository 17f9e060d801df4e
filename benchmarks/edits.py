"""Measures two edits on roast-hotels: disabling a planted shortcut, and adding a label.

    python -m benchmarks.edits roast-hotels --out runs/edits

Each experiment trains a model into `--out`, unless it is there already.
"""

import argparse
import copy
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import protositex
from benchmarks.command import exit_after
from protositex import Classifier, Columns, Document, Span
from protositex.data.splits import Splits, read_splits
from protositex.editing.request import Addition
from protositex.evaluation.accuracy import measure
from protositex.evaluation.thresholds import decide, probabilities
from protositex.explain.privacy import is_shareable
from protositex.model.encoded import Encoded

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LABEL = "food_drinks"
PHRASE = "This review was collected in partnership with a travel rewards club."
PLANTED_SHARE = 0.7
EXAMPLES, DRAWS = 10, 20


def with_phrase(document: Document) -> Document:
    """The phrase is marked as evidence, as by an annotator who was taken in by it."""
    text = f"{document.text}\n{PHRASE}"
    span = Span(len(text) - len(PHRASE), len(text), (LABEL,))
    return replace(document, text=text, spans=(*document.spans, span))


def without_label(document: Document) -> Document:
    def others(labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(label for label in labels if label != LABEL)

    spans = [replace(one, labels=others(one.labels)) for one in document.spans]
    return replace(
        document, labels=others(document.labels), spans=tuple(one for one in spans if one.labels)
    )


def model_in(out: Path, train: list[Document], held: list[Document], **settings: Any) -> Classifier:
    if (out / "model").exists():
        return protositex.load(out)
    return protositex.train(train, out, validation=held, encoder=ENCODER, **settings)


def read_once(model: Classifier, documents: list[Document]) -> list[Encoded]:
    """No edit changes the encoder, so these vectors serve every edited copy."""
    return [one.encoded for one in model.passes(documents, model.cutoffs())]


def scores_of(model: Classifier, parts: list[Encoded]) -> np.ndarray:
    return probabilities(np.concatenate([part.logits(model.head) for part in parts]), False)


def f1_of(model: Classifier, scores: np.ndarray, documents: list[Document]) -> float:
    gold = [document.labels for document in documents]
    measures = measure(decide(scores, model.cutoffs()), gold, model.labels, multi_label=True)
    return 100 * measures["per_label"][LABEL]["f1"]


def planted_shortcut(
    splits: Splits, documents: list[Document], out: Path, spans: bool = True
) -> None:
    chance = random.Random(0)
    train = [
        with_phrase(one) if LABEL in one.labels and chance.random() < PLANTED_SHARE else one
        for one in splits.train
    ]
    train = train if spans else [replace(one, spans=()) for one in train]
    model = model_in(out, train, splits.validation, epochs=2)
    exposed = [one for one in model.prototypes if any(PHRASE in x.text for x in one.exemplars)]
    for one in exposed:
        count = sum(PHRASE in x.text for x in one.exemplars)
        print(f"{one.id} ({one.name}): the phrase is in {count} of {len(one.exemplars)} exemplars")
    if not exposed:
        print("No prototype shows the phrase, so there is none to disable.")
        return
    edited = protositex.edit(model, {"disable": [one.id for one in exposed]})

    clean = np.array([LABEL not in document.labels for document in documents])
    plain = read_once(model, documents)
    planted = read_once(model, [with_phrase(x) for x in documents if LABEL not in x.labels])
    # For comparison: the prototypes are gone, and their clauses go to the next nearest.
    deleted = replace(edited, head=copy.deepcopy(edited.head))
    deleted.head.register_buffer("disabled", None)
    for name, tried in (("before", model), ("disabled", edited), ("merely deleted", deleted)):
        column, threshold = tried.labels.index(LABEL), tried.thresholds[LABEL]
        scores = scores_of(tried, plain)
        alone = scores[clean, column] >= threshold
        marked = scores_of(tried, planted)[:, column] >= threshold
        print(
            f"{name}: of {clean.sum()} reviews without {LABEL}, {alone.sum()} get it as they are "
            f"and {(marked & ~alone).sum()} more with the phrase; "
            f"F1 on untouched reviews {f1_of(tried, scores, documents):.1f}"
        )


def added_label(splits: Splits, documents: list[Document], out: Path) -> None:
    train, held = ([without_label(x) for x in own] for own in (splits.train, splits.validation))
    model = model_in(out, train, held, epochs=4)
    clauses = {
        example.text[start:end]: None
        for example in model.tokeniser(splits.train)
        for start, end, own in zip(example.starts, example.ends, example.clause_labels, strict=True)
        if LABEL in own and is_shareable(example.text[start:end])
    }
    parts = read_once(model, documents)
    before = scores_of(model, parts)
    found, moved = [], 0.0
    for draw in range(DRAWS):
        examples = random.Random(draw).sample(list(clauses), EXAMPLES)
        edited = protositex.edit(model, {"add": [Addition(label=LABEL, examples=examples)]})
        scores = scores_of(edited, parts)
        found.append(f1_of(edited, scores, documents))
        moved = max(moved, np.abs(scores[:, :-1] - before).max())
    print(f"F1 of {LABEL} in {DRAWS} draws:", *(f"{one:.1f}" for one in found))
    print(f"mean {statistics.mean(found):.1f}, median {statistics.median(found):.1f}")
    print(f"The other labels' scores moved by at most {moved:.1e}")


def main(argv: Sequence[str]) -> None:
    experiments: dict[str, Callable[..., None]] = {
        "shortcut": planted_shortcut,
        "shortcut-no-spans": partial(planted_shortcut, spans=False),
        "new-label": added_label,
    }
    parser = argparse.ArgumentParser(description="Measures two edits on roast-hotels.")
    parser.add_argument("data", type=Path, help="a folder with the three splits of roast-hotels")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the models")
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--only", choices=experiments)
    arguments = parser.parse_args(argv)
    splits = read_splits(arguments.data, Columns(), seed=0)
    for name in [arguments.only] if arguments.only else experiments:
        print(f"{name}:")
        experiments[name](splits, getattr(splits, arguments.split), arguments.out / name)


if __name__ == "__main__":
    exit_after(main)
