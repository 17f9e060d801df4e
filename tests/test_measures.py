import subprocess
import sys

import numpy as np
import pytest
from scipy.special import logit
from sklearn import metrics

from protositex.errors import UserError
from protositex.evaluation.accuracy import measure
from protositex.evaluation.names import parse_floors, shortfalls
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


def test_calibration_error_is_the_gap_between_score_and_frequency():
    scores = np.array([[0.95, 0.25], [0.95, 0.25], [1.0, 0.25], [0.9, 0.25]])
    gold = [["a", "b"], ["a"], ["unseen"], []]
    found = measure(scores > 0.5, gold, ["a", "b"], True, scores)["overall"]
    assert found["calibration_error"] == pytest.approx(0.5 * (0.95 - 0.5))


def test_single_label_calibration_judges_the_best_label_only():
    scores = np.array([[0.8, 0.15, 0.05], [0.1, 0.8, 0.1]])
    found = measure(scores > 0.5, [["a"], ["c"]], LABELS, False, scores)["overall"]
    assert found["calibration_error"] == pytest.approx(0.8 - 0.5)


def test_floors_are_percentages_or_fractions():
    entries = ["sufficiency=95", "pointing=0.9", "calibration_error = 1%", "accuracy=1"]
    assert list(parse_floors(entries).values()) == [0.95, 0.9, 0.01, 1.0]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["suficiency=95"], "Did you mean 'sufficiency'"),
        (["sufficiency"], "cannot read"),
        (["sufficiency=nan"], "cannot read"),
        (["sufficiency=101"], "cannot read"),
        (["unused=1"], "unused=1%"),
        (["pointing=90", "pointing=80"], "two floors"),
    ],
)
def test_a_floor_that_makes_no_sense_is_refused(entries, message):
    with pytest.raises(UserError, match=message):
        parse_floors(entries)


def test_shortfalls_heed_direction_and_an_absent_measure_misses():
    overall = {"macro_f1": 0.7, "accuracy": 0.57, "calibration_error": 0.1}
    measures = {"overall": overall, "prototypes": {"unused": 0.1}}
    floors = ["macro_f1=80", "accuracy=57", "calibration_error=4", "unused=20", "pointing=0"]
    assert shortfalls(measures, parse_floors(floors)) == pytest.approx(
        {"macro_f1": 0.1, "calibration_error": 0.06, "pointing": 1.0}
    )


def test_the_names_of_measures_import_nothing_heavy():
    script = "import sys, protositex.evaluation.names; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "sklearn", "numpy"} & set(modules)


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
