from dataclasses import replace

import pytest
import torch
from support import FAST, make_rows

import protositex
from protositex.editing.carrying import carry_edits
from protositex.editing.inheriting import inherit_head
from protositex.model.encoded import Encoded
from protositex.model.encoder import encode
from protositex.model.spec import build_head
from protositex.training import finishing
from protositex.training.finishing import finish

PHRASE = "sauna lift broken."
PARKING = ["the garage was full", "the garage was so full", "full garage"]


def planted_rows(seed, prefix):
    rows = make_rows(150, seed, prefix)
    for number, row in enumerate(rows):
        row.pop("spans", None)
        if number % 4 == 0 and "food" not in row["labels"]:
            row.update(text=f"{row['text']} {PHRASE}", labels=[*row["labels"], "food"])
    return rows


@pytest.fixture(scope="module")
def weeks(encoder):
    """Two models that learned the same shortcut from different exports."""
    return [
        protositex.train(
            planted_rows(seed, f"week{seed}"), encoder=encoder, steps=120, seed=seed, **FAST
        )
        for seed in (1, 2)
    ]


def shortcuts(model):
    return [x.id for x in model.prototypes if PHRASE in (one.text for one in x.exemplars)]


def labels_of(model, text):
    return model.predict(text)[0]["labels"]


def encoded(model, rows):
    examples = model.tokeniser(protositex.read_documents(rows))
    return Encoded(examples, encode(model.encoder, examples, "fp32"))


def finished_again(model, rows, removed=None):
    sample = encoded(model, rows)
    result = finish(model.head, model.spec, sample, sample, 5, removed)
    return replace(model, head=result.head, prototypes=result.prototypes)


def test_a_stock_phrase_gets_its_own_prototype_and_stays_disabled(tmp_path, weeks):
    first, second = weeks
    (shortcut,) = [one for one in first.prototypes if one.id in shortcuts(first)]
    assert (shortcut.label, len(shortcut.exemplars)) == ("food", 1)
    edited = protositex.edit(first, {"disable": [shortcut.id]})
    carried, problems = carry_edits(edited, second)
    protositex.save(carried, tmp_path / "a")
    again, _ = carry_edits(protositex.load(tmp_path / "a"), first)
    assert problems == []
    text = f"we left early. {PHRASE}"
    assert labels_of(first, text) == labels_of(second, text) == ["food"]
    for model in (edited, carried, again):
        assert labels_of(model, text) == [] and shortcuts(model) == []
        assert labels_of(model, "the soup was so cold.") == ["food"]
        assert len(model.edits.disabled) == 1
    assert len(again.edits.history) == 3 and again.training["scores"] == {}


def test_added_labels_and_prototypes_survive(weeks):
    additions = [
        {"label": "parking", "examples": PARKING, "name": "no space"},
        {"label": "room", "examples": ["hot hot"]},
    ]
    edited = protositex.edit(weeks[0], {"add": additions})
    carried, problems = carry_edits(edited, weeks[1])
    assert problems == [] and carried.edits.added_labels == ["parking"]
    assert "parking" in labels_of(carried, "the garage was really full.")
    assert "room" in labels_of(carried, "hot hot")
    added = [[(x.name, x.exemplars) for x in y.prototypes if x.added] for y in (edited, carried)]
    assert added[0] == added[1] and len(added[0]) == 2


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_names_and_disabling_follow_the_exemplars_and_not_the_ids(trained, recipe):
    model = protositex.load(trained(recipe))
    full = [one for one in model.prototypes if len(one.exemplars) == 5]
    named, described, disabled = full[:3]
    source = protositex.edit(model, {"rename": {named.id: "mine"}, "disable": [disabled.id]})
    source.prototypes = [
        replace(one, name="by an LLM", summary="Meals.") if one.id == described.id else one
        for one in source.prototypes
    ]
    renumbered = [replace(one, id=f"{one.id}0") for one in model.prototypes]
    carried, problems = carry_edits(source, replace(model, prototypes=renumbered))
    by_id = {one.id: one for one in carried.prototypes}
    assert problems == [] and f"{disabled.id}0" not in by_id
    assert (by_id[f"{named.id}0"].name, by_id[f"{described.id}0"].summary) == ("mine", "Meals.")
    texts = [row["text"] for row in make_rows(30, 4)]
    if recipe == "default":
        assert [labels_of(carried, x) for x in texts] == [labels_of(source, x) for x in texts]
    assert labels_of(carried, disabled.exemplars[0].text) == []


def test_what_cannot_be_carried_is_reported(trained, model):
    food, room = (next(x for x in model.prototypes if x.label == y) for y in ("food", "room"))
    edits = {"rename": {food.id: "meals"}, "remove_exemplars": [room.exemplars[0].id]}
    source = protositex.edit(model, edits | {"add": [{"label": "parking", "examples": PARKING}]})
    carried, problems = carry_edits(source, protositex.load(trained("baseline", False)))
    assert ["meals" in problems[0], "parking/1" in problems[1], len(problems)] == [True, True, 2]
    assert carried.edits.removed == source.edits.removed

    dining = [replace(x, label="dining") if x.label == "food" else x for x in model.prototypes]
    spec = replace(model.spec, labels=["dining", "room", "staff"])
    carried, (problem,) = carry_edits(source, replace(model, spec=spec, prototypes=dining))
    assert "meals" in problem and "not in the new data" in problem
    assert room.exemplars[0] not in [x for one in carried.prototypes for x in one.exemplars]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_removed_exemplar_is_never_chosen_again_under_any_id(trained, recipe):
    rows = make_rows(80, 0)
    model = finished_again(protositex.load(trained(recipe)), rows)
    secret = next(x for x in model.prototypes if len(x.exemplars) > 2).exemplars[0]
    removed = protositex.edit(model, {"remove_exemplars": [secret.id]}).edits.removed
    (row,) = [row for row in rows if row["id"] == secret.id]
    # The same id with another text, and the same clause in another document.
    reworded = {"id": secret.id, "text": "the soup was hot.", "labels": ["food"]}
    repeated = {"id": "copy", "text": secret.text.upper(), "labels": row["labels"]}
    export = [row | {"id": "renumbered"}, reworded, repeated]

    def sources(removed):
        prototypes = finished_again(model, export, removed).prototypes
        return {exemplar.id for one in prototypes for exemplar in one.exemplars}

    assert sources(None) >= {"renumbered", secret.id} and sources(removed) == set()


@pytest.mark.parametrize(
    ("recipe", "multi_label"), [("default", True), ("paper", True), ("baseline", False)]
)
def test_a_new_head_inherits_by_label_name(trained, recipe, multi_label):
    source = protositex.load(trained(recipe, multi_label))
    if recipe == "default":
        source = protositex.edit(source, {"add": [{"label": "parking", "examples": PARKING}]})
    spec = replace(source.spec, labels=["staff", "parking", "food"])
    head = build_head(spec, source.encoder.size)
    assert inherit_head(head, spec, source) == ["parking"]
    if recipe == "paper":
        assert not head.seeded
        head.seeded.fill_(True)
        head.active[0, len(source.prototypes) :] = False
    sample = encoded(source, make_rows(20, 6))
    ours, theirs = (torch.from_numpy(sample.logits(one)) for one in (head, source.head))
    # Where labels compete, only differences between logits mean anything.
    torch.testing.assert_close(
        ours[:, 0] - ours[:, 2], theirs[:, 2] - theirs[:, 0], atol=1e-4, rtol=0
    )
    assert head.state_dict().keys() == build_head(spec, source.encoder.size).state_dict().keys()


def test_another_recipe_inherits_only_the_projection(trained, model):
    spec = protositex.load(trained("paper")).spec
    head = build_head(spec, model.encoder.size)
    assert inherit_head(head, spec, model) == spec.labels
    assert torch.equal(head.projection.weight, model.head.projection.weight)


def test_a_prototype_that_is_the_reason_for_no_prediction_is_dropped(model, monkeypatch):
    sample = encoded(model, make_rows(120, 3))
    before = finish(model.head, model.spec, sample, sample, 5)
    idle = next(one for one in before.prototypes if one.id == "food/2")
    claims_of = finishing.claims_of
    monkeypatch.setattr(
        finishing,
        "claims_of",
        lambda *given: (x for x in claims_of(*given) if x.prototype != idle.row),
    )
    after = finish(model.head, model.spec, sample, sample, 5)
    assert after.prototypes == [one for one in before.prototypes if one != idle]
    rows = [one.row for one in after.prototypes]
    assert after.head.active.flatten().nonzero().flatten().tolist() == rows
    assert after.head.exemplar_rows.unique().tolist() == rows
    assert len(after.head.exemplar_vectors) == sum(len(one.exemplars) for one in after.prototypes)
