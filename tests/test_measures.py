import numpy as np
import pytest
from scipy.special import logit
from sklearn import metrics

from protositex.evaluation.accuracy import measure
from protositex.evaluation.thresholds import fit_thresholds
from protositex.explain.names import distinctive_names
from protositex.explain.privacy import is_shareable

LABELS = ["a", "b", "c"]


def test_multi_label_measures_agree_with_scikit_learn():
    gold, predicted = np.random.default_rng(0).random((2, 50, 3)) < 0.4
    names = [[label for label, on in zip(LABELS, row, strict=True) if on] for row in gold]
    balanced = [
        metrics.balanced_accuracy_score(g, p) for g, p in zip(gold.T, predicted.T, strict=True)
    ]
    assert measure(predicted, names, LABELS, multi_label=True)["overall"] == pytest.approx(
        {
            **{
                f"{kind}_f1": metrics.f1_score(gold, predicted, average=kind)
                for kind in ("macro", "micro", "weighted")
            },
            "accuracy": metrics.accuracy_score(gold, predicted),
            "balanced_accuracy": np.mean(balanced),
            "one_minus_hamming_loss": 1 - metrics.hamming_loss(gold, predicted),
        }
    )


def test_single_label_measures_agree_with_scikit_learn():
    gold, predicted = np.random.default_rng(0).integers(3, size=(2, 50))
    found = measure(np.eye(3, dtype=bool)[predicted], [[LABELS[g]] for g in gold], LABELS, False)
    assert found["overall"]["macro_f1"] == pytest.approx(
        metrics.f1_score(gold, predicted, average="macro")
    )
    assert found["overall"]["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(gold, predicted)
    )


def test_common_labels_fit_their_own_threshold_and_rare_ones_share_one():
    gold = np.arange(200)[:, None] < np.array([80, 80, 3, 0])
    logits = np.where(gold, 1.0, -1.0) + np.array([-3, 3, -3.5, 0])
    first, second, rare, absent = logit(fit_thresholds(logits, gold))
    assert -4 < first < -2 and 2 < second < 4
    assert rare == absent and -4 < rare < -2.5


def test_a_small_validation_split_cannot_push_the_shared_threshold_to_nothing():
    logits = np.linspace(-8, 8, 20)[:, None].repeat(2, axis=1)
    assert fit_thresholds(logits, np.array([[True, False]] * 20)).min() > 0.04


@pytest.mark.parametrize(
    "text",
    [
        "mail ann.lee@example.com",
        "ann @ example . com",
        "call (020) 7946-0123",
        "card 4111111111111111",
    ],
)
def test_contact_details_are_not_shareable(text):
    assert not is_shareable(text)


def test_ordinary_numbers_are_shareable_but_half_a_phone_number_is_not():
    assert is_shareable("Room 1204 cost $1,250 in 2019 @ the weekend")
    assert not is_shareable("call 020\n7946 0123 today", 9, 24)


def test_names_are_made_of_distinctive_words():
    names = distinctive_names(
        [["the cold soup", "cold soup at the hotel"], ["a soft hotel bed"], ["!!"]]
    )
    assert names == ["cold, soup, hotel", "soft, bed, hotel", "!!"]
