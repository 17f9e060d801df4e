"""Measures how often a prototype model, and a baseline, fail in the paper's three named ways."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.command import (
    exit_after,
    make_model_parser,
    markdown,
    percent,
    positive,
    publish,
    split_of,
)
from benchmarks.models import check_trained_on, load_pair
from benchmarks.peers import without_each_clause
from benchmarks.sets import held_out, read_set, shuffled_subset
from protositex import Classifier, Document
from protositex.data.batches import label_matrix
from protositex.data.tokenise import Example
from protositex.evaluation.claims import mean_of
from protositex.evaluation.rereading import Reader

FEWEST_WITH_WORD = 10
# A loud word leaves its label absent at most this share as often as usual, and not by chance.
ABSENCE_LEFT, BY_CHANCE = 1 / 3, 1e-4
FEWEST_CLAUSES_IF_LONG = 8

# A text and a label.
Case = tuple[str, str]


def labels_in_one_clause(examples: Sequence[Example]) -> tuple[list[Case], list[Case]]:
    """Gold labels that rest on one clause: those that share it, and those that have it alone."""
    shared: list[Case] = []
    alone: list[Case] = []
    for example in examples:
        # A document of one clause needs no spans to say where its labels are.
        clauses = [example.labels] if len(example.starts) == 1 else example.clause_labels
        for label in example.labels:
            own = [labels for labels in clauses if label in labels]
            if len(own) == 1:
                (shared if len(own[0]) > 1 else alone).append((example.text, label))
    return shared, alone


@dataclass(frozen=True)
class LoudWords:
    """Words that nearly always come with a label in training."""

    vectoriser: CountVectorizer
    labels: Sequence[str]
    is_loud: np.ndarray
    """By word and label."""

    @classmethod
    def learn(cls, train: Sequence[Document], labels: Sequence[str]) -> LoudWords:
        vectoriser = CountVectorizer(binary=True)
        words = vectoriser.fit_transform([document.text for document in train])
        gold = label_matrix([document.labels for document in train], labels).astype(int)
        uses, together, usual = np.asarray(words.sum(0)).T, words.T @ gold, gold.mean(0)
        is_loud = (uses >= FEWEST_WITH_WORD) & (1 - together / uses <= ABSENCE_LEFT * (1 - usual))
        word, label = is_loud.nonzero()
        chances = stats.binom.sf(together[word, label] - 1, uses[word, 0], usual[label])
        is_loud[word, label] = chances < BY_CHANCE
        return cls(vectoriser, labels, is_loud)

    def by_label(self) -> dict[str, list[str]]:
        words = self.vectoriser.get_feature_names_out()
        return {name: words[self.is_loud[:, at]].tolist() for at, name in enumerate(self.labels)}

    def absent_labels(self, documents: Sequence[Document]) -> tuple[list[Case], list[Case]]:
        """Labels that a document lacks: despite a loud word, and with none of theirs in it."""
        heard = self.vectoriser.transform([one.text for one in documents]) @ self.is_loud > 0
        loud: list[Case] = []
        quiet: list[Case] = []
        for column in np.flatnonzero(self.is_loud.any(0)).tolist():
            for document, has_word in zip(documents, heard[:, column], strict=True):
                if (label := self.labels[column]) not in document.labels:
                    (loud if has_word else quiet).append((document.text, label))
        return loud, quiet


def outvoted(reader: Reader, examples: Sequence[Example]) -> tuple[list[bool], list[bool]]:
    """For each document: whether one clause gives it a wrong label, and whether it has any."""
    labels = reader.classifier.labels
    absent = [(one, label) for one in examples for label in labels if label not in one.labels]
    given = reader.gives((one.text, label) for one, label in absent)
    wrong = [pair for pair, is_given in zip(absent, given, strict=True) if is_given]
    cut = [(one.text, rest, label) for one, label in wrong for rest in without_each_clause(one)]
    still = reader.gives((rest, label) for _, rest, label in cut)
    mended = {text for (text, _, _), is_given in zip(cut, still, strict=True) if not is_given}
    mistaken = {one.text for one, _ in wrong}
    return [one.text in mended for one in examples], [one.text in mistaken for one in examples]


def failures(model: Classifier, examples: Sequence[Example], words: LoudWords) -> dict[str, Any]:
    reader = Reader(model, model.cutoffs())

    def missed(cases: Sequence[Case]) -> list[bool]:
        return [not given for given in reader.gives(c for c in cases if c[1] in model.labels)]

    shared, alone = labels_in_one_clause(examples)
    loud, quiet = words.absent_labels([Document(0, e.text, tuple(e.labels)) for e in examples])
    long = [example for example in examples if len(example.starts) >= FEWEST_CLAUSES_IF_LONG]
    by_one_clause, at_all = outvoted(reader, long)
    verdicts = {
        "missed, sharing its clause with another label": missed(shared),
        "control: missed, with a clause of its own": missed(alone),
        "wrongly given, with a loud word": reader.gives(loud),
        "control: wrongly given, with none": reader.gives(quiet),
        "long document outvoted by one clause": by_one_clause,
        "control: long document with any wrong label": at_all,
    }
    return {name: {"cases": len(own), "rate": mean_of(own)} for name, own in verdicts.items()}


def main(argv: Sequence[str]) -> None:
    parser = make_model_parser(__doc__)
    parser.add_argument("baseline", type=Path, help="a `baseline` model of the same set")
    parser.add_argument("--documents", type=positive, help="measure on a sample of this many")
    arguments = parser.parse_args(argv)
    splits = read_set(arguments.data, arguments.set)
    documents = held_out(splits, split_of(arguments), arguments.set)
    model, baseline = load_pair(arguments.model, arguments.baseline)
    check_trained_on(model, splits.train, arguments.set)
    # Both models are judged on the same cases, and so on the prototype model's clauses.
    examples = model.tokeniser(shuffled_subset(documents, arguments.documents))
    words = LoudWords.learn(splits.train, model.labels)
    own, other = (failures(one, examples, words) for one in (model, baseline))
    rows = (
        [name, own[name]["cases"], percent(own[name]["rate"]), percent(other[name]["rate"])]
        for name in own
    )
    table = markdown(["Failure", "Cases", "Prototypes", "Baseline"], rows)
    publish(arguments, table, {"model": own, "baseline": other, "loud_words": words.by_label()})


if __name__ == "__main__":
    exit_after(main)
