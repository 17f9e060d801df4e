"""Builds a pair model's explanations: the links of the predicted labels, and of a rival."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from protositex.explain.evidence import predictions_of
from protositex.explain.records import ShownInNotebooks
from protositex.model.encoded import Pass, document_logits
from protositex.pair.links import Links, find_links
from protositex.pair.records import LabelLinks, Link, PairExplanation, Reproduction
from protositex.pair.scoring import LEFT_OUT, Scorer

LINKS_LISTED = 40


def runners_up(logits: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Marks each text's best label among those not predicted, if it has one."""
    others = np.where(decisions, -np.inf, logits)
    best = np.arange(logits.shape[1]) == others.argmax(1)[:, None]
    return np.asarray(best & np.isfinite(others))


def explain_pass(
    scorer: Scorer, one: Pass, versus: str | None, top_k: int | None
) -> Iterator[PairExplanation]:
    """Where `versus` is itself predicted, the rival is the runner-up."""
    assert scorer.spec.pair
    labels, wordings = scorer.spec.labels, scorer.spec.pair.wordings
    logits = document_logits(one.encoded, one.scores)
    rivals = runners_up(logits, one.decisions)
    if versus is not None:
        column = labels.index(versus)
        rivals[rivals.any(1) & ~one.decisions[:, column]] = np.arange(len(labels)) == column
    paired = one.decisions | rivals
    texts = [document.text for document in one.documents]
    links, _ = find_links(scorer, texts, paired, LINKS_LISTED)
    pairs = iter(range(len(links.magnitudes)))
    for row, prediction in enumerate(predictions_of(one, labels, top_k)):
        entries = {
            labels[at]: LabelLinks(
                label=labels[at],
                wording=wordings[at],
                score=float(one.probabilities[row, at]),
                shortlisted=bool(logits[row, at] > LEFT_OUT / 2),
                magnitude=float(links.magnitudes[pair]),
                concentration=float(links.strengths[pair, 0]),
                links=_listed(links, pair),
            )
            for at, pair in zip(np.flatnonzero(paired[row]), pairs, strict=False)
        }
        predicted = [entries.pop(label) for label in prediction["labels"]]
        record = ShownInNotebooks(prediction, text=texts[row], evidence=[], prototypes={})
        record["links"] = [*predicted, *entries.values()]
        record["reproduced"] = [
            Reproduction(
                label=ours["label"],
                versus=rival["label"],
                magnitude=ours["magnitude"] > rival["magnitude"],
                concentration=ours["concentration"] > rival["concentration"],
            )
            for ours in predicted
            for rival in entries.values()
        ]
        yield cast(PairExplanation, record)


def _listed(links: Links, pair: int) -> list[Link]:
    found = zip(links.words[pair].tolist(), links.strengths[pair].tolist(), strict=True)
    return [
        Link(start=start, end=end, label_start=first, label_end=last, strength=strength)
        for (start, end, first, last), strength in found
        if strength > 0
    ]
