import json
import shutil

import numpy as np
import pytest
from scipy.special import expit
from support import make_rows

import protositex
from protositex import UserError

TEXTS = [
    "Kind waiter, but the soup was cold.",
    "we left early. " * 40 + "the bed was so nice.",
    *(row["text"] for row in make_rows(20, 5)),
]


def score_matrix(records):
    return np.array([list(record["scores"].values()) for record in records])


@pytest.mark.parametrize("multi_label", [True, False])
@pytest.mark.parametrize("recipe", ["default", "paper", "baseline"])
def test_an_explanation_is_the_prediction_and_adds_up(trained, recipe, multi_label):
    model = protositex.load(trained(recipe, multi_label))
    explanations = model.explain(TEXTS)
    assert any(record["evidence"] for record in explanations)
    for prediction, record in zip(model.predict(TEXTS), explanations, strict=True):
        assert prediction == {key: record[key] for key in ("id", "labels", "scores")}
        assert [entry["label"] for entry in record["evidence"]] == record["labels"]
        for entry in record["evidence"]:
            shares = [clause["contribution"] for clause in entry["clauses"]]
            assert entry["bias"] + sum(shares) == pytest.approx(entry["logit"], abs=1e-4)
            logs = np.log(list(record["scores"].values()))
            score = record["scores"][entry["label"]]
            if multi_label:
                assert expit(entry["logit"]) == pytest.approx(score)
            else:
                assert entry["logit"] == pytest.approx(np.log(score) - logs.mean(), abs=1e-4)
                assert shares == sorted(shares, reverse=True)
            cited = {clause["prototype"] for clause in entry["clauses"]}
            assert cited == {None} if recipe == "baseline" else cited <= record["prototypes"].keys()


def test_a_contribution_is_the_gain_times_the_similarity_shown(model):
    (entry,) = model.explain("we left early. the soup was so cold.")[0]["evidence"]
    (clause,) = entry["clauses"]
    gain = model.head.log_gain[model.labels.index("food")].exp().item()
    assert (entry["label"], clause["start"], clause["prototype"][:5]) == ("food", 15, "food/")
    assert clause["contribution"] == pytest.approx(gain * clause["similarity"], abs=1e-4)


def test_a_second_sufficient_clause_is_listed_with_no_contribution(model):
    (entry,) = model.explain("the soup was cold. we left early. the soup was cold.")[0]["evidence"]
    assert sorted((clause["start"], clause["end"]) for clause in entry["clauses"]) == [
        (0, 18),
        (34, 52),
    ]
    assert entry["clauses"][0]["contribution"] > entry["clauses"][1]["contribution"] == 0


def test_the_end_of_a_long_document_is_read(model):
    assert model.predict("we left early. " * 3000 + "the soup was cold.")[0]["labels"] == ["food"]


@pytest.mark.parametrize("recipe", ["default", "paper", "baseline"])
def test_a_score_does_not_depend_on_its_batch(trained, recipe):
    model = protositex.load(trained(recipe))
    together = score_matrix(model.predict(TEXTS))
    alone = score_matrix(model.predict(text)[0] for text in TEXTS)
    np.testing.assert_allclose(alone, together, atol=1e-5)
    np.testing.assert_allclose(score_matrix(model.predict(TEXTS[::-1]))[::-1], together, atol=1e-5)


@pytest.mark.parametrize("multi_label", [True, False])
@pytest.mark.parametrize("recipe", ["default", "paper", "baseline"])
def test_blank_texts_get_a_record_with_no_label(trained, recipe, multi_label):
    model = protositex.load(trained(recipe, multi_label))
    blanks = ["", " \n", "\u200b"]
    records = model.explain([*blanks, TEXTS[0], ""])
    assert [record["id"] for record in records] == [1, 2, 3, 4, 5]
    assert records[3]["scores"] == pytest.approx(model.predict(TEXTS[0])[0]["scores"], abs=1e-5)
    for record in [*records[:3], *model.explain(blanks)]:
        assert record["labels"] == record["evidence"] == []
        assert set(record["scores"].values()) == {0}
    assert model.predict([]) == []


def test_thresholds_are_saved_applied_and_can_be_overridden(tmp_path, trained):
    model = protositex.load(trained())
    model.thresholds.update(food=1.0, staff=0.0)
    protositex.save(model, tmp_path / "copy")
    copy = protositex.load(tmp_path / "copy")
    text = "the soup was so cold."
    assert copy.predict(TEXTS) == model.predict(TEXTS)
    assert copy.predict(text)[0]["labels"] == ["staff"]
    assert copy.predict(text, {"food": 0.5})[0]["labels"] == ["food", "staff"]
    assert copy.evaluate([{"text": text, "labels": ["food"]}])["per_label"]["food"]["recall"] == 0
    with pytest.raises(UserError, match="Did you mean 'food'"):
        copy.predict(text, {"fod": 0.5})


def test_a_label_unseen_in_training_is_named_and_counted_as_missed(model):
    measures = model.evaluate([{"text": "the soup was so cold.", "labels": ["food", "parking"]}])
    assert measures["unseen_labels"] == ["parking"]
    assert measures["overall"]["macro_f1"] == 0.5


def test_a_model_is_only_safetensors_and_json(trained):
    files = [path for path in (trained() / "model").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors"}
    assert len({path.stat().st_mode for path in files}) == 1


def test_a_newer_or_damaged_model_is_refused_clearly(tmp_path, trained):
    folder = shutil.copytree(trained() / "model", tmp_path / "model")
    (folder / "head.safetensors").write_bytes(b"short")
    with pytest.raises(UserError, match="damaged"):
        protositex.load(folder)
    (folder / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        protositex.load(folder)
