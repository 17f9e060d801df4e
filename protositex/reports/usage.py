"""Adds to the gallery what each prototype did on data, and flags those that deserve a look."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from protositex.reports.cards import Card, Flag
from protositex.reports.phrases import stock_phrase
from protositex.reports.quoting import Quote
from protositex.reports.survey import Decision, Survey

FEWEST_FOR_PRECISION = 5
LOWEST_PRECISION = 0.5
BELOW_ITS_LABEL = 0.2
# With fewer decisions of its label for each prototype, an idle one may just be unlucky.
DECISIONS_TO_EXPECT_USE = 10
LABELS_NAMED = 3


def add_usage(cards: Sequence[Card], train: Survey, validation: Survey, quote: Quote) -> None:
    learnt, tested = _by_prototype(train), _by_prototype(validation)
    held_out = Counter(decision.label for decision in validation.all_decisions())
    right = Counter(decision.label for decision in validation.all_decisions() if decision.is_right)
    decided = held_out + Counter(decision.label for decision in train.all_decisions())
    siblings = Counter(card.prototype.label for card in cards)

    for card in cards:
        label = card.prototype.label
        own, own_tested = learnt[card.prototype.id], tested[card.prototype.id]
        card.in_training, card.in_validation = len(own), len(own_tested)
        card.right = sum(decision.is_right for decision in own_tested)
        if label is None:
            served = Counter(decision.label for decision in own + own_tested)
            card.serves = [name for name, _ in served.most_common(LABELS_NAMED)]
        elif not own + own_tested and decided[label] >= DECISIONS_TO_EXPECT_USE * siblings[label]:
            reason = f"It decided none of the {decided[label]:,} predictions of its label."
            card.flags.insert(0, Flag("weak", reason))

        if card.in_validation >= FEWEST_FOR_PRECISION:
            precision = card.right / card.in_validation
            usual = right[label] / held_out[label] if label else 0.0
            if precision < max(LOWEST_PRECISION, usual - BELOW_ITS_LABEL):
                reason = f"It was right {card.right} of {card.in_validation} times on validation."
                card.flags.insert(0, Flag("weak", reason))

        if phrase := stock_phrase(own):
            reason = (
                f"{phrase.count:,} of its {phrase.total:,} deciding clauses in training hold "
                "the same words."
            )
            words = quote(phrase.document, phrase.start, phrase.end)
            card.flags.insert(0, Flag("stock phrase", reason, words))


def _by_prototype(found: Survey) -> dict[str | None, list[Decision]]:
    decisions = defaultdict(list)
    for decision in found.all_decisions():
        decisions[decision.prototype].append(decision)
    return decisions
