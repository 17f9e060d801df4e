"""Deletes the words that each method ranks highest, and sees how far a pair model's score falls."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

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
from benchmarks.shortlist import load_pair_model
from protositex import UserError
from protositex.model.encoder import autocast
from protositex.pair.classifier import PairClassifier
from protositex.pair.head import similarities
from protositex.pair.pieces import ALONE, Pieces, cut_texts, join
from protositex.pair.words import NO_WORD, Bounds

DELETED = (1, 2, 3)


@dataclass(frozen=True)
class Case:
    text: str
    piece: Pieces
    words: list[Bounds]
    label: str
    scores: dict[str, float]

    def without(self, numbers: Sequence[int]) -> str:
        edges = [0, *(edge for at in sorted(numbers) for edge in self.words[at]), len(self.text)]
        kept = "".join(self.text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        return " ".join(kept.split())


# Gives each word of a case its importance.
Ranker = Callable[[Case], np.ndarray]


def make_cases(model: PairClassifier, texts: Sequence[str]) -> list[Case]:
    """Of the texts that fit one window, and have more words than are deleted."""
    cases = []
    for text, record in zip(texts, model.predict(texts), strict=True):
        piece = cut_texts(model.tokeniser, [text])
        words = sorted({(start, end) for start, end in piece.words.tolist()} - {NO_WORD})
        if len(piece) == 1 and len(words) > max(DELETED) and record["labels"]:
            cases.append(Case(text, piece, words, record["labels"][0], record["scores"]))
    return cases


def by_links(model: PairClassifier, against: float, case: Case) -> np.ndarray:
    """A word's links to the predicted label, less `against` times those to the runner-up."""
    importance = np.zeros(len(case.words))
    entries = next(model.stream_explanations(case.text))["links"]
    for entry, sign in ((entries[0], 1.0), (entries[-1], -against)):
        for link in entry["links"]:
            importance[case.words.index((link["start"], link["end"]))] += sign * link["strength"]
    return importance


def by_lime(model: PairClassifier, samples: int, case: Case) -> np.ndarray:
    """With the ridge regression and the kernel that LIME's authors use for text."""
    from captum._utils.models.linear_model import SkLearnRidge
    from captum.attr import Lime
    from captum.attr._core.lime import get_exp_kernel_similarity_function

    def scores(masks: Tensor) -> Tensor:
        texts = [case.without(np.flatnonzero(mask == 0).tolist()) for mask in masks.numpy()]
        return torch.tensor([record["scores"][case.label] for record in model.predict(texts)])

    lime = Lime(scores, SkLearnRidge(alpha=1.0), get_exp_kernel_similarity_function("cosine", 0.25))
    whole = torch.ones(1, len(case.words))
    return np.asarray(lime.attribute(whole, n_samples=samples, perturbations_per_eval=samples)[0])


def by_gradients(model: PairClassifier, token: str, steps: int, case: Case) -> np.ndarray:
    """Of the label's score, along the path from a text whose every word is `token`."""
    from captum.attr import IntegratedGradients

    weight = model.encoder.transformer.get_input_embeddings().get_parameter("weight")
    reference = model.tokeniser.tokenizer.convert_tokens_to_ids(token)
    ids, starts = case.piece.ids, case.piece.words[:, 0]
    end, start = (weight[own[None]] for own in (ids, np.where(starts >= 0, reference, ids)))
    shares = IntegratedGradients(partial(score_of, model, case)).attribute(
        end, start, n_steps=steps
    )
    by_token = shares[0].sum(-1).numpy(force=True)
    return np.array([by_token[starts == first].sum() for first, _ in case.words])


def score_of(model: PairClassifier, case: Case, embeddings: Tensor) -> Tensor:
    """The label's score within the shortlist, for `[copies, tokens, size]` word embeddings.

    Each token gets an id of its own, past the end of the vocabulary.
    """
    assert model.spec.pair
    encoder, scorer, (copies, length, _) = model.encoder, model.scorer, embeddings.shape
    weight = encoder.transformer.get_input_embeddings().get_parameter("weight")
    name = next(name for name, own in encoder.named_parameters() if own is weight)
    pieces = replace(
        case.piece,
        ids=len(weight) + np.arange(copies * length),
        words=np.tile(case.piece.words, (copies, 1)),
        lengths=case.piece.lengths.repeat(copies),
    )
    shortlist = [at for at, label in enumerate(model.labels) if case.scores[label] > 0]
    text_at = np.arange(copies).repeat(1 + len(shortlist))
    rows = join(pieces, scorer.labels, text_at, np.tile([ALONE, *shortlist], copies))
    table = torch.cat([weight, embeddings.flatten(0, 1).to(weight.dtype)])
    with autocast(encoder.device, model.precision):
        vectors = torch.func.functional_call(encoder, {name: table}, (rows,))
    sides = vectors[:, :-1].view(copies, -1, 3, encoder.size)
    similar = similarities(sides[:, 0, 1], scorer.label_vectors[shortlist])
    matches = model.head.match(*sides[:, 1:].flatten(0, 1).unbind(1)).view_as(similar)
    logits = matches.lerp(similar, model.spec.pair.similarity_share)
    scores = logits.softmax(1) if model.head.exclusive else logits.sigmoid()
    return scores[:, shortlist.index(model.labels.index(case.label))]


def judge(model: PairClassifier, ranker: Ranker, cases: Sequence[Case]) -> dict[str, Any]:
    # A first call also pays for imports, and for choosing kernels.
    ranker(cases[0])
    began = time.perf_counter()
    orders = [np.argsort(-ranker(case), kind="stable").tolist() for case in cases]
    figures: dict[str, Any] = {"seconds_a_text": (time.perf_counter() - began) / len(cases)}
    for count in DELETED:
        left = [case.without(order[:count]) for case, order in zip(cases, orders, strict=True)]
        after = zip(cases, model.predict(left), strict=True)
        drops = [case.scores[case.label] - one["scores"][case.label] for case, one in after]
        figures[f"drop_{count}"] = float(np.mean(drops))
    return figures


def main(argv: Sequence[str]) -> None:
    parser = make_model_parser(__doc__)
    parser.add_argument("--documents", type=positive, default=300, help="a sample of this many")
    parser.add_argument("--samples", type=positive, default=200, help="of LIME")
    parser.add_argument("--steps", type=positive, default=50, help="of Integrated Gradients")
    arguments = parser.parse_args(argv)
    gold = held_out(read_set(arguments.data, arguments.set), split_of(arguments), arguments.set)
    model = load_pair_model(arguments.model)
    model.encoder.requires_grad_(False)
    cases = make_cases(model, [one.text for one in shuffled_subset(gold, arguments.documents)])
    if not cases:
        raise UserError(f"no text of {arguments.set!r} is of a length to delete words from.")
    torch.manual_seed(0)
    generator, tokenizer = np.random.default_rng(0), model.tokeniser.tokenizer
    rankers: dict[str, Ranker] = {
        "links": partial(by_links, model, 0.0),
        "links, less the runner-up's": partial(by_links, model, 1.0),
        "LIME": partial(by_lime, model, arguments.samples),
        **{
            f"Integrated Gradients from {token}": partial(
                by_gradients, model, token, arguments.steps
            )
            for token in filter(None, (tokenizer.pad_token, tokenizer.mask_token))
        },
        "random words": lambda case: generator.random(len(case.words)),
    }
    methods = {name: judge(model, ranker, cases) for name, ranker in rankers.items()}
    header = ["Method", *(f"Drop, {count} deleted" for count in DELETED), "ms a text"]
    rows = (
        [name, *(percent(own[f"drop_{n}"]) for n in DELETED), f"{1000 * own['seconds_a_text']:.1f}"]
        for name, own in methods.items()
    )
    facts = {"documents": len(cases), "device": str(model.encoder.device), "methods": methods}
    publish(arguments, markdown(header, rows), facts)


if __name__ == "__main__":
    exit_after(main)
