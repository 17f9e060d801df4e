"""`train --from`: what a new model takes over from the one before it."""

import math

import pytest
import torch
from support import FAST, Interruption, interrupt_at, make_rows

import protositex
from protositex import Columns, UserError
from protositex.data.seen import text_keys
from protositex.data.splits import read_splits
from protositex.places import DiskPlace
from protositex.training.choices import local_hardware
from protositex.training.events import Notice, Stepped
from protositex.training.learner import Learner
from protositex.training.prepare import Preparer
from protositex.training.run_folder import Consent, claim
from protositex.training.settings import make_config
from protositex.training.source import open_source
from protositex.training.starting import initialise_head

BRIEF = {**FAST, "steps": 12, "learning_rate": 1e-4}
GARAGE = ["the garage was full", "the garage was so full", "the garage was too full"]


def macro_f1(classifier, data):
    return classifier.evaluate(data / "test.jsonl", evidence=False)["overall"]["macro_f1"]


def last_loss(events):
    return [one for one in events if isinstance(one, Stepped)][-1].metrics["classification/total"]


@pytest.mark.parametrize("recipe", ["default", "paper", "baseline"])
def test_a_few_steps_keep_what_the_source_had_learned(trained, encoder, data, recipe):
    rows = make_rows(120, 7, "week2")
    continued, fresh = [], []
    again = protositex.train(rows, start_from=trained(recipe), report=continued.append, **BRIEF)
    anew = protositex.train(rows, encoder=encoder, recipe=recipe, report=fresh.append, **BRIEF)
    assert again.training["config"]["recipe"] == recipe
    # Finishing alone teaches `default` most of so easy a task, so the loss is its plainer sign.
    lead = 0 if recipe == "default" else 0.1
    assert macro_f1(again, data) > max(macro_f1(anew, data) + lead, 0.8)
    assert last_loss(continued) < last_loss(fresh) / 2
    assert set(protositex.load(trained(recipe)).seen["train"]) < set(again.seen["train"])


@pytest.mark.parametrize("multi_label", [True, False])
def test_a_run_starts_with_the_sources_decisions_and_not_its_certainty(
    tmp_path, trained, multi_label
):
    source = protositex.load(trained(multi_label=multi_label))
    with torch.no_grad():
        source.head.log_gain += math.log(5)
        source.head.offset *= 5
    protositex.save(source, tmp_path / "certain")
    config = make_config({"start_from": tmp_path / "certain"})
    splits = read_splits(make_rows(60, 3, single_label=not multi_label), config, 0)
    with claim(DiskPlace(tmp_path / "run")) as folder:
        preparer = Preparer(
            splits, folder, local_hardware(), source=open_source(tmp_path / "certain")
        )
        learner = Learner(preparer.begin(config, Consent()))
        initialise_head(learner)
        sample = learner.encode(learner.corpus, range(40))
    ours, theirs = sample.logits(learner.head), sample.logits(source.head)
    assert ((ours > 0) == (theirs > 0)).all() and abs(ours).max() < abs(theirs).max() / 3


def test_new_labels_are_learned_and_edits_are_carried_over(tmp_path, model, data):
    food = [one for one in model.prototypes if one.label == "food"]
    gone = food[0].exemplars[0]
    staff = next(one for one in model.prototypes if one.label == "staff")
    edits = {
        "remove_exemplars": [gone.id],
        "rename": {staff.id: "the people"},
        "add": [{"label": "parking", "examples": GARAGE}],
    }
    protositex.save(protositex.edit(model, edits), tmp_path / "edited")

    # This week's export has new ids and a new label, and has lost an old one.
    rows = [
        {"text": row["text"], "labels": [own for own in row["labels"] if own != "staff"]}
        for row in make_rows(200, 0)
    ]
    rows += [
        {"text": f"{row['text']} the sauna was hot.", "labels": [*row["labels"], "spa"]}
        for row in rows[:60]
    ]
    events, out = [], tmp_path / "next"
    again = protositex.train(
        rows, out, start_from=tmp_path / "edited", report=events.append, steps=120, **FAST
    )

    assert set(again.labels) == {"food", "room", "spa", "parking"}
    assert again.predict("the sauna was hot.")[0]["labels"] == ["spa"]
    assert "parking" in again.predict(GARAGE[0])[0]["labels"]
    for file in [out / "report.html", *(out / "model").glob("*.json")]:
        assert gone.text.rstrip(".,") not in file.read_text()
    warnings = [one.text for one in events if isinstance(one, Notice) and one.warning]
    assert len(warnings) == 1 and "the people" in warnings[0]


def test_a_run_does_not_resume_from_another_source(tmp_path, trained, data):
    with pytest.raises(Interruption):
        protositex.train(data, tmp_path, start_from=trained(), report=interrupt_at(11), **BRIEF)
    with pytest.raises(UserError, match="other source"):
        protositex.train(data, tmp_path, start_from=trained(multi_label=False), **BRIEF)
    with pytest.raises(UserError, match="Leave --encoder out"):
        protositex.train(data, start_from=trained(), encoder="another", **BRIEF)


def test_a_growing_file_is_never_validated_on_rows_that_the_source_was_trained_on(caplog):
    rows = [{"text": f"row {number}", "labels": ["ab"[number % 2]]} for number in range(300)]
    first = read_splits(rows[:200], Columns(), seed=0)
    seen = {
        name: text_keys(one.text for one in getattr(first, name))
        for name in ("train", "validation")
    }
    second = read_splits(rows, Columns(), seed=1, seen=seen)
    held_out = {one.text for one in second.validation}
    assert held_out > {one.text for one in first.validation} and len(held_out) == 44
    assert held_out.isdisjoint(one.text for one in first.train) and len(second.train) == 256
    assert "too high" not in caplog.text
    assert read_splits(first.train, Columns(), seed=0, seen=seen).validation
    assert "too high" in caplog.text
