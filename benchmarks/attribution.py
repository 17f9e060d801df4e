"""Compares a prototype model's pointing with that of post-hoc explanations of a baseline."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.command import (
    exit_after,
    make_model_parser,
    markdown,
    percent,
    positive,
    publish,
    say,
    split_of,
)
from benchmarks.models import check_trained_on, claims_about, load_pair
from benchmarks.peers import integrated_gradients, occlusion, occlusion_of_the_rest
from benchmarks.sets import held_out, read_set, shuffled_subset
from protositex import Classifier, Document, UserError
from protositex.data.tokenise import NO_CLAUSE, Example, Tokeniser
from protositex.evaluation.claims import Claim, claims_of
from protositex.evaluation.evidence import against_spans
from protositex.model.encoded import Pass
from protositex.model.scores import pool, sum_by

OWN = "prototypes"

# Gives scores by clause and label, for each of its variants.
Ranker = Callable[[Pass, list[Example]], dict[str, np.ndarray]]
Explainer = Callable[[Sequence[Document]], dict[str, list[Claim]]]


def clauses_of(baseline: Classifier) -> Tokeniser:
    """Gives the tokens that the baseline reads, each with the clause that it is in."""
    segmenting = replace(baseline.spec.segmenting, whole_windows=False)
    return Tokeniser(baseline.tokeniser.tokenizer, segmenting)


def explain_baseline(
    baseline: Classifier, ranker: Ranker, documents: Sequence[Document]
) -> dict[str, list[Claim]]:
    """The ranker's scores take the place of clause logits, so that one measure judges all."""
    claims: dict[str, list[Claim]] = {}
    for one in baseline.passes(documents, baseline.cutoffs()):
        examples = clauses_of(baseline)(one.documents)
        for name, scores in ranker(one, examples).items():
            ranked = replace(
                one,
                encoded=replace(one.encoded, examples=examples),
                scores=replace(one.scores, clauses=torch.from_numpy(scores)),
            )
            claims.setdefault(name, []).extend(claims_of(ranked, baseline.labels, None, False))
    return claims


def by_gradients(
    baseline: Classifier, token: str, steps: int, one: Pass, examples: list[Example]
) -> dict[str, np.ndarray]:
    reference = baseline.tokeniser.tokenizer.convert_tokens_to_ids(token)
    assert isinstance(reference, int)
    parts: dict[str, list[torch.Tensor]] = {"sum": [], "mean": [], "max": []}
    for windows, clauses, decided in zip(
        one.encoded.examples, examples, one.decisions, strict=True
    ):
        shares = torch.zeros(len(decided), len(clauses.token_ids))
        if columns := np.flatnonzero(decided).tolist():
            shares[columns] = integrated_gradients(
                baseline, windows, clauses, columns, reference, steps
            )
        owners = torch.tensor(clauses.token_clauses, dtype=torch.long)
        grouped = shares.T[owners != NO_CLAUSE], owners[owners != NO_CLAUSE], len(clauses.starts)
        parts["sum"].append(sum_by(*grouped))
        parts["mean"].append(pool(*grouped, "mean"))
        parts["max"].append(pool(*grouped, "max"))
    return {
        f"integrated gradients from {token}, {pooling} of tokens": torch.cat(own).numpy()
        for pooling, own in parts.items()
    }


def compare(
    model: Classifier, baseline: Classifier, documents: Sequence[Document], steps: int
) -> dict[str, dict[str, Any]]:
    if [e.starts for e in model.tokeniser(documents)] != [
        e.starts for e in clauses_of(baseline)(documents)
    ]:
        raise UserError("the two models cut texts into other clauses. Train both on one encoder.")
    tokenizer = baseline.tokeniser.tokenizer
    references = [token for token in (tokenizer.pad_token, tokenizer.mask_token) if token]
    rankers: list[Ranker] = [
        lambda _, examples: {"occlusion of the clause": occlusion(baseline, examples)},
        lambda _, examples: {"occlusion of the rest": occlusion_of_the_rest(baseline, examples)},
        *(partial(by_gradients, baseline, token, steps) for token in references),
    ]
    explainers: list[Explainer] = [
        lambda own: {OWN: claims_about(model, own)},
        *(partial(explain_baseline, baseline, ranker) for ranker in rankers),
    ]
    baseline.encoder.requires_grad_(False)
    claims: dict[str, list[Claim]] = {}
    seconds: dict[str, float] = {}
    for explain in explainers:
        # A first call also pays for imports, and for choosing kernels.
        explain(documents[:2])
        began = time.perf_counter()
        found = explain(documents)
        seconds |= dict.fromkeys(found, time.perf_counter() - began)
        claims |= found
        say(f"Done: {'; '.join(found)}.")
    both = set.intersection(
        *({(c.text, c.label) for c in own if c.gold} for own in claims.values())
    )
    return {
        name: {
            "labels": sum(bool(claim.gold) for claim in own),
            "pointing": (measured := against_spans(own, 0))["pointing"],
            "pointing_random": measured["pointing_random"],
            "shared_labels": len(shared := [c for c in own if (c.text, c.label) in both]),
            "shared_pointing": against_spans(shared, 0)["pointing"],
            "seconds": seconds[name],
        }
        for name, own in claims.items()
    }


def main(argv: Sequence[str]) -> None:
    parser = make_model_parser(__doc__)
    parser.add_argument("baseline", type=Path, help="a `baseline` model of the same set")
    parser.add_argument("--documents", type=positive, help="measure on a sample of this many")
    parser.add_argument("--steps", type=positive, default=50, help="of Integrated Gradients")
    arguments = parser.parse_args(argv)
    splits = read_set(arguments.data, arguments.set)
    marked = [one for one in held_out(splits, split_of(arguments), arguments.set) if one.spans]
    if not marked:
        raise UserError(f"pointing needs spans, and {arguments.set!r} has none. Name another set.")
    model, baseline = load_pair(arguments.model, arguments.baseline)
    check_trained_on(model, splits.train, arguments.set)
    documents = shuffled_subset(marked, arguments.documents)
    methods = compare(model, baseline, documents, arguments.steps)
    header = ["Method", "Labels", "Pointing", "At random", "On labels both get right", "Seconds"]
    shares = ("pointing", "pointing_random", "shared_pointing")
    rows = (
        [name, own["labels"], *(percent(own[key]) for key in shares), f"{own['seconds']:.2f}"]
        for name, own in methods.items()
    )
    facts = {"documents": len(documents), "device": str(model.encoder.device)}
    publish(
        arguments, markdown(header, rows), facts | {"steps": arguments.steps, "methods": methods}
    )


if __name__ == "__main__":
    exit_after(main)
