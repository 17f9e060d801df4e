"""How well an LLM's clause labels match the spans that came with the data."""

from collections.abc import Sequence
from typing import TypedDict

from protositex.llm.clause_questions import Cut, Picks

# A document's place, a clause's number and a label.
Decision = tuple[int, int, str]


class Match(TypedDict):
    precision: float
    recall: float
    f1: float


class Matches(TypedDict):
    llm: Match
    every_clause: Match
    """The answer that needs no LLM: each clause gets all of its document's labels."""
    support: int


class Agreement(TypedDict):
    documents: int
    overall: Matches
    per_label: dict[str, Matches]


def measure_agreement(answered: Sequence[tuple[Cut, Picks]]) -> Agreement:
    """Micro-averages over pairs of a clause and a label. A label with no span is not judged."""
    gold: set[Decision] = set()
    picked: set[Decision] = set()
    possible: set[Decision] = set()
    for place, (one, picks) in enumerate(answered):
        for label, numbers in one.given_picks().items():
            gold |= {(place, number, label) for number in numbers}
            picked |= {(place, number, label) for number in picks[label]}
            possible |= {(place, number + 1, label) for number in range(len(one.clauses))}
    per_label = {
        label: _matches(*({d for d in part if d[2] == label} for part in (gold, picked, possible)))
        for label in sorted({label for _, _, label in gold})
    }
    return Agreement(
        documents=len(answered), overall=_matches(gold, picked, possible), per_label=per_label
    )


def _matches(gold: set[Decision], picked: set[Decision], possible: set[Decision]) -> Matches:
    return Matches(llm=_match(gold, picked), every_clause=_match(gold, possible), support=len(gold))


def _match(gold: set[Decision], picked: set[Decision]) -> Match:
    right = len(gold & picked)
    return Match(
        precision=right / max(len(picked), 1),
        recall=right / len(gold),
        f1=2 * right / (len(gold) + len(picked)),
    )
