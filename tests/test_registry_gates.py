import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import support
from sklearn.metrics import f1_score

import protositex
from protositex import UserError, read_documents
from protositex.evaluation import paired
from protositex.explain.prototypes import Exemplar, Prototype
from tracking.gates import check_measurable, compare
from tracking.prototype_changes import prototype_changes
from tracking.rules import LEVEL, Rules


@pytest.fixture(scope="module")
def fresh():
    return [one for one in read_documents(support.make_rows(120, 7, "new")) if one.labels]


def failed(comparison):
    json.dumps(comparison, allow_nan=False)
    return [gate["gate"] for gate in comparison["gates"] if not gate["holds"]]


def renamed(model, old, new):
    labels = [new if label == old else label for label in model.labels]
    thresholds = dict(zip(labels, model.thresholds.values(), strict=False))
    return replace(model, spec=replace(model.spec, labels=labels), thresholds=thresholds)


def noisy(gold, rate, generator):
    return gold ^ (generator.random(gold.shape) < rate)


def test_the_bootstrap_agrees_with_a_plain_one():
    generator = np.random.default_rng(1)
    gold = generator.random((80, 3)) < 0.4
    old, new = noisy(gold, 0.1, generator), noisy(gold, 0.2, generator)
    draws = np.random.default_rng(paired.SEED).integers(80, size=(5, 80))
    plain = [
        f1_score(gold[rows], new[rows], average="macro")
        - f1_score(gold[rows], old[rows], average="macro")
        for rows in draws
    ]
    assert paired.bootstrap_gains(gold, old, new)[:5] == pytest.approx(plain)


def test_the_chance_of_a_drop_is_that_of_trying_every_swap():
    gold, old, new = np.array(
        [[1, 1, 1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 0, 1, 0, 0], [1, 0, 0, 0, 1, 1, 1, 0]], bool
    )

    def gain(swap):
        first, second = np.where(swap, new, old), np.where(swap, old, new)
        return paired.macro_f1(gold[:, None], second[:, None]) - paired.macro_f1(
            gold[:, None], first[:, None]
        )

    gains = np.array([gain(swap) for swap in itertools.product([False, True], repeat=8)])
    (chance,) = paired.chances_of_drop(gold[:, None], old[:, None], new[:, None])
    assert chance == pytest.approx(np.mean(gains <= gains[0] + 1e-9), abs=0.015)


def test_many_labels_raise_no_more_false_alarms_and_hide_no_collapse():
    generator, alarms = np.random.default_rng(0), 0
    gold = generator.random((400, 40)) < 0.1
    for _ in range(20):
        old, new = noisy(gold, 0.05, generator), noisy(gold, 0.05, generator)
        alarms += (paired.chances_of_drop(gold, old, new) <= LEVEL).any()
    # Testing each label by itself would raise about 17.
    assert alarms <= 3
    new[:, 7] = False
    assert paired.chances_of_drop(gold, old, new)[7] <= LEVEL


def test_rows_that_either_model_has_seen_are_left_out_and_counted(model, trained, data, fresh):
    base = compare(model, None, fresh, Rules())["rows"]
    train, validation = (read_documents(data / f"{s}.jsonl") for s in ("train", "validation"))
    shouted = [replace(one, text=one.text.upper()) for one in train[:5]]
    fitted = [one for one in validation if len(one.labels) == 2][:3]
    unaware = replace(model, seen={})
    for pair in (model, unaware), (unaware, model):
        comparison = compare(*pair, fresh + shouted + fitted, Rules())
        assert comparison["rows"]["seen_in_training"] == base["seen_in_training"] + 5
        assert comparison["rows"]["seen_in_validation"] == base["seen_in_validation"] + 3
        assert comparison["measures"]["champion"]["documents"] == base["scored"]
        assert not failed(comparison)
    assert failed(compare(model, model, fresh + train, Rules())) == ["unseen rows"]
    assert not failed(compare(model, model, fresh + train, Rules(most_seen=0.9)))
    assert failed(compare(model, model, fresh[:5], Rules())) == ["unseen rows"]


def test_a_label_may_be_lost_only_if_it_is_retired_by_name(model, fresh):
    candidate = renamed(model, "food", "Food & Drink")
    assert "labels kept" in failed(compare(candidate, model, fresh, Rules()))
    comparison = compare(candidate, model, fresh, Rules(retire=("food",)))
    assert not failed(comparison) and comparison["untested_labels"] == ["Food & Drink"]
    for label, message in ("fod", "Did you mean 'food'"), ("room", "still has"):
        with pytest.raises(UserError, match=message):
            compare(candidate, model, fresh, Rules(retire=(label,)))


def test_a_new_label_does_not_pay_for_a_loss_on_an_old_one(model, fresh):
    candidate = replace(model, thresholds=model.thresholds | {"room": 1.0})
    comparison = compare(candidate, renamed(model, "food", "old"), fresh, Rules(retire=("old",)))
    assert failed(comparison) == ["macro-F1", "each label"]


def test_a_stray_prediction_of_an_absent_label_does_not_decide_the_gain():
    gold = np.pad(np.eye(5, dtype=bool).repeat(20, 0), [(0, 0), (0, 1)])
    stray = gold.copy()
    stray[0, 5] = True
    assert paired.macro_f1(gold, stray) == paired.macro_f1(gold, gold) == 1
    assert not paired.bootstrap_gains(gold, stray, gold).any()


def test_a_single_label_champion_is_not_blamed_for_the_rows_of_a_new_label(trained):
    rows = read_documents(support.make_rows(150, 7, "new", single_label=True))
    candidate = protositex.load(trained(multi_label=False))
    champion = protositex.train(
        [one for one in support.make_rows(200, 0, single_label=True) if one["labels"] != ["food"]],
        start_from=trained(multi_label=False),
        steps=20,
    )
    assert compare(candidate, champion, rows, Rules())["macro_f1"]["champion"] > 0.95


def test_a_small_file_does_not_excuse_a_large_drop(model, fresh):
    few = [one for one in fresh if "food" not in one.labels][:25]
    few += [one for one in fresh if len(one.labels) == 2 and "food" in one.labels][:1]
    candidate = replace(model, thresholds=model.thresholds | {"food": 1.0})
    assert failed(compare(candidate, model, few, Rules())) == ["macro-F1"]
    assert not failed(compare(candidate, model, few, Rules(tolerance=1)))


def test_a_black_box_cannot_meet_an_evidence_floor(fresh):
    black_box = protositex.load(support.ROOT / "tests/stored/format-1-baseline")
    assert failed(compare(black_box, None, fresh, Rules({"sufficiency": 0.1}))) == ["sufficiency"]


def test_a_file_that_cannot_judge_the_model_is_an_error(model, fresh):
    with pytest.raises(UserError, match="spell the labels alike"):
        compare(model, model, [replace(one, labels=("FOOD",)) for one in fresh], Rules())
    misspelt = [
        replace(one, labels=tuple(x.replace("food", "Foods") for x in one.labels)) for one in fresh
    ]
    with pytest.raises(UserError, match="'Foods', which neither model knows"):
        compare(model, model, misspelt, Rules())
    with pytest.raises(UserError, match="needs spans"):
        check_measurable(Rules({"pointing": 0.9}), [replace(fresh[0], spans=())], False)


def test_prototypes_are_paired_by_their_exemplars_and_not_their_ids():
    def prototype(slot, *texts, name="name"):
        exemplars = [Exemplar("row", 0, len(text), text) for text in texts]
        return Prototype(f"food/{slot}", "food", slot, name, exemplars)

    old = [prototype(1, "a", "b"), prototype(2, "c", "d"), prototype(3, "e"), prototype(4, "f")]
    new = [prototype(1, "c", "x"), prototype(2, "b", "a"), prototype(3, "y")]
    changes = prototype_changes(old, [*new, prototype(4, "f", name="renamed")])
    assert [(one["was"]["id"], one["id"], one["exemplars_lost"]) for one in changes["changed"]] == [
        ("food/4", "food/4", 0),
        ("food/2", "food/1", 1),
    ]
    assert changes["added"] == changes["removed"] == [{"id": "food/3", "name": "name"}]
    assert changes["unchanged"] == 1
