"""How often a rule that sees only the links makes the choice that the model made.

A question is "why this predicted label rather than those rivals?". A rule answers it rightly if
it puts the label above every one of them.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from protositex.data.batches import label_matrix
from protositex.model.encoded import Pass, document_logits
from protositex.pair.explaining import runners_up
from protositex.pair.head import similarities
from protositex.pair.links import find_links
from protositex.pair.records import RIVALS, RULES
from protositex.pair.scoring import Scorer

LARGEST_K = 10
CONFIDENCES = tuple(tenths / 10 for tenths in range(10))
# For each label that `reread` allows. Comparing with every rival takes a pair for each.
PAIRS_PER_REREAD = 20
PAIRS_AT_ONCE = 50_000

# A row for each question: wrong?, confidence, rivals, then whether the magnitude and each K won.
Answers = dict[tuple[str, bool], list[np.ndarray]]


class Reproduction:
    """Is given the passes over `documents` texts, in order, and then asked for its measures."""

    def __init__(self, scorer: Scorer, documents: int, reread: int) -> None:
        self.scorer = scorer
        affordable = PAIRS_PER_REREAD * reread // len(scorer.spec.labels)
        self.against_all = np.zeros(documents, bool)
        self.against_all[random.Random(0).sample(range(documents), min(affordable, documents))] = 1
        self.alike = similarities(scorer.label_vectors, scorer.label_vectors).cpu().numpy()
        self.answers: Answers = defaultdict(list)
        self.done = 0

    def add(self, one: Pass) -> None:
        labels, logits = self.scorer.spec.labels, document_logits(one.encoded, one.scores)
        gold = label_matrix([document.labels for document in one.documents], labels)
        in_full = self.against_all[self.done : self.done + len(gold)]
        self.done += len(gold)
        size = max(PAIRS_AT_ONCE // len(labels), 1)
        for own in (slice(start, start + size) for start in range(0, len(gold), size)):
            texts = [document.text for document in one.documents[own]]
            arrays = (logits, one.probabilities, one.decisions, gold, in_full)
            self._ask(texts, *(array[own] for array in arrays))

    def _ask(
        self,
        texts: list[str],
        logits: np.ndarray,
        scores: np.ndarray,
        decisions: np.ndarray,
        gold: np.ndarray,
        in_full: np.ndarray,
    ) -> None:
        rows, ours = (decisions & ~decisions.all(1, keepdims=True)).nonzero()
        others, wrong = ~decisions[rows], ~gold[rows, ours]
        # The paper's lite setting: the gold label after an error, or else the one most alike.
        missed = others & gold[rows] & wrong[:, None]
        eligible = np.where(missed.any(1, keepdims=True), missed, others)
        rivals = {
            "one": runners_up(self.alike[ours], ~eligible),
            "runner_up": runners_up(logits, decisions)[rows],
            "all": others & in_full[rows, None],
        }
        paired = decisions.copy()
        np.logical_or.at(paired, rows, np.any(list(rivals.values()), axis=0))
        confidence = scores[rows, ours] - (scores[rows] * others).max(1)

        found = find_links(self.scorer, texts, paired, LARGEST_K)
        for special_tokens, links in zip((False, True), found, strict=True):
            sums = np.zeros((*paired.shape, 1 + LARGEST_K))
            sums[paired] = np.column_stack([links.magnitudes, links.strengths.cumsum(1)])
            wins = sums[rows, ours, None] > sums[rows]
            for name, marked in rivals.items():
                won = (wins | ~marked[..., None]).all(1)
                table = np.column_stack([wrong, confidence, marked.sum(1), won])
                self.answers[name, special_tokens].append(table[marked.any(1)])
            asked, rival = rivals["all"].nonzero()
            each = [wrong[asked], confidence[asked], np.ones(len(asked)), wins[asked, rival]]
            self.answers["each", special_tokens].append(np.column_stack(each))

    def measures(self) -> list[dict[str, Any]]:
        """An entry for each setting in which there was a question to ask."""
        found = []
        for special_tokens in (False, True):
            for rivals in RIVALS:
                table = np.concatenate(self.answers[rivals, special_tokens])
                for texts, own in (("all", table), ("errors", table[table[:, 0] > 0])):
                    if len(own):
                        setting = {"rivals": rivals, "texts": texts}
                        found.append(setting | {"special_tokens": special_tokens} | _measured(own))
        return found


def _measured(table: np.ndarray) -> dict[str, Any]:
    confidence, luck, won = table[:, 1], 1 / (1 + table[:, 2]), table[:, 3:] > 0
    magnitude, concentration = won[:, 0], won[:, 1]
    answers = magnitude, concentration, magnitude | concentration, magnitude & concentration
    right = dict(zip(RULES, answers, strict=True))
    chances = dict(zip(RULES, (luck, luck, 1 - (1 - luck) ** 2, luck**2), strict=True))
    kept = {least: own for least in CONFIDENCES if (own := confidence >= least).any()}
    ks = range(1, LARGEST_K + 1)
    return {
        "questions": len(table),
        "accuracy": {rule: float(own.mean()) for rule, own in right.items()},
        "chance": {rule: float(own.mean()) for rule, own in chances.items()},
        "by_confidence": {
            "thresholds": list(kept),
            "questions": [int(own.sum()) for own in kept.values()],
            **{
                rule: _curve(list(kept), [own[sure].mean() for sure in kept.values()])
                for rule, own in right.items()
            },
        },
        "by_k": {"k": list(ks), "concentration": _curve(ks, [won[:, k].mean() for k in ks])},
    }


def _curve(along: Sequence[float], accuracy: Sequence[float]) -> dict[str, Any]:
    """A level curve has no correlation."""
    # Imported on use: it takes a second, and predicting does not need it.
    from scipy import stats

    spearman = float(stats.spearmanr(along, accuracy).statistic) if len(set(accuracy)) > 1 else None
    return {"accuracy": [float(value) for value in accuracy], "spearman": spearman}
