import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import make_rows, write_jsonl
from torch.nn import functional

import protositex
from protositex import Document, UserError
from protositex.data.seen import text_keys
from protositex.reports.quoting import quote
from protositex_cli.main import main
from tracking import s3
from tracking.locations import local_model

TEXTS = [row["text"] for row in make_rows(30, 5)]
PARKING = ["the garage was full", "the garage was so full", "a garage too full", "full garage"]
ADD_PARKING = {"add": [{"label": "parking", "examples": PARKING}]}


def scores(model, texts=TEXTS, labels=("food", "room", "staff")):
    return np.array([[one["scores"][label] for label in labels] for one in model.predict(texts)])


def of_label(model, label):
    return [one for one in model.prototypes if one.label == label]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def reloaded(model, folder):
    protositex.save(model, folder)
    return protositex.load(folder)


def cited(model, text, label):
    (entry,) = [one for one in model.explain(text)[0]["evidence"] if one["label"] == label]
    return entry["clauses"][0]["prototype"]


def parking_rows(count, single_label=False):
    rows = make_rows(count, 9, single_label=single_label)
    for number, row in enumerate(rows):
        row.pop("spans", None)
        if number % 3 == 0 and single_label:
            row.update(text=f"the garage was really full. {'we left early. ' * (number % 2)}")
            row.update(labels=["parking"])
        elif number % 3 == 0:
            row.update(text=row["text"] + " the garage was really full.")
            row["labels"].append("parking")
    return rows


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_rename_changes_the_name_and_no_score(tmp_path, trained, recipe):
    source = protositex.load(trained(recipe))
    first = source.prototypes[0]
    edited = reloaded(protositex.edit(source, {"rename": {first.id: "cold soup"}}), tmp_path / "a")
    assert edited.prototypes == [
        replace(first, name="cold soup", renamed=True),
        *source.prototypes[1:],
    ]
    assert edited.predict(TEXTS) == source.predict(TEXTS)
    assert edited.training == source.training
    assert source.prototypes[0] == first and source.edits.history == []


@pytest.mark.parametrize("multi_label", [True, False])
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_disabled_prototype_hands_its_clauses_to_no_other(tmp_path, trained, recipe, multi_label):
    source = protositex.load(trained(recipe, multi_label))
    text = "the soup was so cold."
    victim = cited(source, text, "food")
    edited = reloaded(protositex.edit(source, {"disable": [victim]}), tmp_path / "a")
    assert scores(source, text)[0, 0] > 0.8 and scores(edited, text)[0, 0] < 0.4
    assert [one.id for one in edited.edits.disabled] == [victim]
    assert edited.training["scores"] == {} != source.training["scores"]
    for record in edited.explain([text, *TEXTS]):
        assert victim not in record["prototypes"]
        for entry in record["evidence"]:
            total = entry["bias"] + sum(clause["contribution"] for clause in entry["clauses"])
            assert total == pytest.approx(entry["logit"], abs=1e-3)
    assert protositex.edit(edited, {"enable": [victim]}).explain(TEXTS) == source.explain(TEXTS)
    if multi_label and recipe == "default":
        np.testing.assert_allclose(scores(edited)[:, 1:], scores(source)[:, 1:], atol=1e-6)


def test_removing_an_exemplar_moves_its_prototype_to_the_mean_of_the_rest(model):
    target = next(one for one in model.prototypes if len({x.id for x in one.exemplars}) > 2)
    own = model.head.exemplar_vectors[model.head.exemplar_rows == target.row].float()
    before = model.head.unit_prototypes().flatten(0, 1)[target.row]
    torch.testing.assert_close(functional.normalize(own.mean(0), dim=0), before, atol=1e-3, rtol=0)

    edited = protositex.edit(model, {"remove_exemplars": [target.exemplars[0].id]})
    (left,) = [one for one in edited.prototypes if one.id == target.id]
    kept = [one in left.exemplars for one in target.exemplars]
    after = edited.head.unit_prototypes().flatten(0, 1)[left.row]
    torch.testing.assert_close(after, functional.normalize(own[kept].mean(0), dim=0))
    assert not kept[0] and not np.array_equal(scores(edited), scores(model))


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_removed_text_is_nowhere_in_the_new_folder(tmp_path, trained, recipe):
    source = protositex.load(trained(recipe))
    target = next(one for one in source.prototypes if len(one.exemplars) > 2)
    other, third = [one for one in source.prototypes if one is not target][:2]
    secret = target.exemplars[0]
    words = secret.text.rstrip(".,")
    quoting = replace(third.exemplars[0], id="elsewhere", text=f"Well {words.upper()} indeed")
    changes = {
        target.id: {"summary": "A paraphrase of the secret."},
        other.id: {"summary": f"Such as {words}."},
        third.id: {"exemplars": [quoting, *third.exemplars[1:]]},
    }
    source.prototypes = [replace(one, **changes.get(one.id, {})) for one in source.prototypes]
    earlier = protositex.edit(source, {"rename": {other.id: words}, "disable": [target.id]})
    edited = reloaded(protositex.edit(earlier, {"remove_exemplars": [secret.id]}), tmp_path / "a")

    stored = b" ".join(contents(tmp_path / "a").values()).lower()
    assert words.encode() not in stored and b"paraphrase" not in stored
    assert target.exemplars[1].text.encode() in stored
    assert [entry["remove_exemplars"] for entry in edited.edits.history] == [[], [secret.id]]
    assert earlier.edits.history[0]["rename"] == {other.id: words}
    with pytest.raises(UserError, match="removed exemplar"):
        protositex.edit(edited, {"add": [{"label": "food", "examples": [words.title()]}]})


def test_a_new_label_works_without_data_and_moves_no_other(tmp_path, model):
    edited = reloaded(protositex.edit(model, ADD_PARKING), tmp_path / "a")
    assert edited.labels == [*model.labels, "parking"] and "parking" not in model.labels
    np.testing.assert_allclose(scores(edited), scores(model), atol=1e-6)
    assert edited.thresholds == model.thresholds | {"parking": 0.5}
    assert edited.evaluate(parking_rows(60), evidence=False)["per_label"]["parking"]["f1"] > 0.9
    (record,) = edited.explain("we left early. the garage was really full.")
    assert [x["text"] for x in record["prototypes"]["parking/1"]["exemplars"]] == PARKING
    assert "garage" in record["prototypes"]["parking/1"]["name"]

    undone = protositex.edit(edited, {"disable": ["parking/1"]})
    assert undone.predict(TEXTS) == model.predict(TEXTS)
    assert protositex.edit(undone, ADD_PARKING).prototypes[-1].id == "parking/2"


def test_a_new_label_competes_in_a_single_label_model(trained):
    source = protositex.load(trained(multi_label=False))
    edited = protositex.edit(source, ADD_PARKING)
    assert edited.predict("the garage was really full.")[0]["labels"] == ["parking"]
    shares = scores(edited) / scores(edited).sum(-1, keepdims=True)
    np.testing.assert_allclose(shares, scores(source), atol=1e-5)
    rows = make_rows(40, 3, single_label=True)
    assert edited.evaluate(rows, evidence=False)["overall"]["accuracy"] > 0.9


def test_an_added_prototype_widens_its_label_by_its_examples_alone(model):
    additions = [{"label": "food", "examples": PARKING, "name": "garages"}]
    # More than there are free slots, so that every other prototype moves to a new row.
    additions *= model.spec.nearest.slots
    edited = protositex.edit(model, {"add": additions})
    text = "full garage."
    assert "food" not in model.predict(text)[0]["labels"]
    assert edited.explain(text)[0]["prototypes"][cited(edited, text, "food")]["name"] == "garages"
    pairs = zip(edited.explain(TEXTS), model.explain(TEXTS), strict=True)
    same = [
        new["labels"] == old["labels"] and new["prototypes"] == old["prototypes"]
        for new, old in pairs
    ]
    # A random encoder of 32 dimensions does confuse a few clauses.
    assert np.mean(same) >= 0.8


def test_an_added_example_can_be_removed_again(model):
    edited = protositex.edit(protositex.edit(model, ADD_PARKING), {"remove_exemplars": ["added-4"]})
    direct = protositex.edit(model, {"add": [{"label": "parking", "examples": PARKING[:3]}]})
    assert edited.predict(TEXTS) == direct.predict(TEXTS)


@pytest.mark.parametrize("multi_label", [True, False])
def test_data_refits_only_what_changed_and_counts_as_seen(trained, multi_label):
    source = protositex.load(trained(multi_label=multi_label))
    rows = parking_rows(45, single_label=not multi_label)
    if multi_label:
        # The examples alone give both the label, so the threshold has to rise between them.
        rows = make_rows(30, 9) + [{"text": "the garage was really full.", "labels": []}] * 15
        rows += [{"text": PARKING[1], "labels": ["parking"]}] * 15
    plain, edited = (protositex.edit(source, ADD_PARKING, data) for data in (None, rows))
    entry = edited.edits.history[-1]
    assert entry["refitted"] == ["parking"]
    assert edited.predict(TEXTS) != plain.predict(TEXTS) or edited.thresholds != plain.thresholds
    assert source.thresholds.items() <= edited.thresholds.items()
    assert torch.equal(edited.head.offset[:3], source.head.offset)
    for name, one in {"before": source, "after": edited}.items():
        assert entry["scores"][name]["per_label"] == one.evaluate(rows, evidence=False)["per_label"]
    keys = text_keys(row["text"] for row in rows)
    assert np.isin(keys, edited.seen["validation"]).all()
    assert not np.isin(keys, source.seen["validation"]).all()


def test_data_that_lacks_the_changed_label_fits_nothing(model):
    unmarked = {"text": "the garage was full.", "labels": []}
    edited = protositex.edit(model, ADD_PARKING, [*make_rows(30, 8), unmarked])
    before, after = edited.edits.history[-1]["scores"].values()
    assert before["per_label"] == after["per_label"]
    assert before["overall"]["macro_f1"] == after["overall"]["macro_f1"]
    assert edited.edits.history[-1]["refitted"] == [] and edited.thresholds["parking"] == 0.5
    assert np.array_equal(edited.seen["validation"], model.seen["validation"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("disabel: [food/1]", "Did you mean 'disable'"),
        ("disable: [fod/1]", "Did you mean 'food/1'"),
        ("disable: [food/1]\ndisable: [food/2]", "twice"),
        ("disable: [food/1]\nenable: [food/1]", "both"),
        ("disable: [", "cannot read the edits"),
        ("- food/1", "must hold"),
        ("add: []", "nothing to do"),
        ("rename: {food/1: ' '}", "rename, food/1"),
        ("remove_exemplars: [007]", "document '007'"),
        ("add: [{label: x, examples: []}]", "add, item 1, examples"),
        ("add: [{label: x, example: [a lift]}]", "Did you mean 'examples'"),
        ("add: [{label: x, examples: [write to a@example.com]}]", "take out the address"),
        ("add: [{label: Food, examples: [soup]}]", "as 'food'"),
    ],
)
def test_a_faulty_edit_is_refused_by_name(tmp_path, model, content, message):
    (tmp_path / "edits.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        protositex.edit(model, tmp_path / "edits.yaml")


def test_edits_that_cannot_apply_are_refused(trained, model):
    every = {"disable": [one.id for one in of_label(model, "food")]}
    with pytest.raises(UserError, match="leave food with no prototype"):
        protositex.edit(model, every)
    replaced = protositex.edit(model, every | {"add": [{"label": "food", "examples": PARKING}]})
    soup, garage = replaced.predict(["the soup was so cold.", PARKING[0]])
    assert soup["labels"] == [] and "food" in garage["labels"]
    with pytest.raises(UserError, match="--recipe default"):
        protositex.edit(trained("paper"), ADD_PARKING)
    with pytest.raises(UserError, match="no prototypes"):
        protositex.edit(trained("baseline", False), ADD_PARKING)


def test_the_command_writes_a_new_model_and_never_the_source(tmp_path, trained, capsys):
    source = shutil.copytree(trained() / "model", tmp_path / "run" / "model")
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "notes.txt").write_text("mine")
    edits = tmp_path / "edits.json"
    edits.write_text(json.dumps(ADD_PARKING))
    data = write_jsonl(tmp_path / "data.jsonl", parking_rows(45))
    before = contents(tmp_path)

    def run(out, *flags, model=source):
        return main(["edit", str(model), str(edits), "--out", str(out), *map(str, flags)])

    for out in ("run/model", "run/model/new", "run", "link", "link/encoder", "other", "edits.json"):
        assert run(tmp_path / out, "--overwrite") == 1
    assert run(source, "--overwrite", model=source.parent) == 1
    assert contents(tmp_path) == before

    assert run(tmp_path / "new", "--data", data) == 0
    assert "F1 of parking: 0.0 before" in capsys.readouterr().out
    assert run(tmp_path / "new") == 1 and "--overwrite" in capsys.readouterr().err
    assert run(tmp_path / "new", "--overwrite") == 0
    assert "parking" in protositex.load(tmp_path / "new").labels
    assert contents(tmp_path).items() >= before.items()


def test_the_command_reads_and_writes_s3(trained, tmp_path, s3_folder):
    (tmp_path / "edits.yaml").write_text("rename: {food/1: no}")
    s3.upload(trained() / "model", f"{s3_folder}/v1")
    command = ["edit", f"{s3_folder}/v1", str(tmp_path / "edits.yaml"), "--overwrite", "--out"]
    assert [main([*command, f"{s3_folder}/{out}"]) for out in ("v1/", "v1/a", "v10")] == [1, 1, 0]
    assert protositex.load(local_model(f"{s3_folder}/v10")).prototypes[0].name == "no"


def test_checkpoints_hold_nothing_that_only_edits_need(trained):
    heads = list((trained() / "checkpoints").rglob("head.safetensors"))
    assert heads and not any({"whitening", "exemplar_vectors"} & set(load_file(x)) for x in heads)


def test_a_removed_text_does_not_return_within_a_longer_one(model):
    gone = of_label(model, "food")[0].exemplars[0]
    edited = protositex.edit(model, {"remove_exemplars": [gone.id]})
    longer = f"Honestly {gone.text.upper().rstrip('.,')} today"
    assert quote(edited, Document("new", longer), 0, len(longer)) is None
    assert quote(model, Document("new", longer), 0, len(longer)) == longer
    with pytest.raises(UserError, match="may not return"):
        protositex.edit(edited, {"add": [{"label": "food", "examples": [longer]}]})


def test_exemplars_with_hidden_ids_can_be_removed_one_by_one(encoder):
    rows = [row | {"id": f"{row['id']}@example.com"} for row in make_rows(60, 0)]
    model = protositex.train(rows, encoder=encoder, steps=10)
    ids = {one.id for prototype in model.prototypes for one in prototype.exemplars}
    assert len(ids) > 5 and all(one.startswith("hidden-") for one in ids)
    edited = protositex.edit(model, {"remove_exemplars": [min(ids)]})
    left = {one.id for prototype in edited.prototypes for one in prototype.exemplars}
    assert left and min(ids) not in left


def test_a_file_that_was_not_labelled_for_an_added_label_does_not_judge_it(model):
    rows = [
        {"text": f"{row['text']} {PARKING[0]}.", "labels": row["labels"]}
        for row in make_rows(30, 5)
    ]
    before, after = (
        one.evaluate(rows)["overall"] for one in (model, protositex.edit(model, ADD_PARKING))
    )
    assert (after["macro_f1"], after["accuracy"]) == (before["macro_f1"], before["accuracy"])


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_silenced_clause_names_the_edit_and_cites_no_prototype(trained, recipe):
    model, text = protositex.load(trained(recipe)), "the soup was very cold."
    disabled = cited(model, text, "food")
    (record,) = protositex.edit(model, {"disable": [disabled]}).explain(text, versus="food")
    closest = record["versus"]["closest"]
    assert (closest["silenced_by"], closest["prototype"]) == (disabled, None)
