"""`protositex check`, and the same checks in training."""

import json
import re

import pytest
from support import call, make_rows, write_jsonl
from test_commands import run_without

import protositex
from protositex import UserError
from protositex.training.settings import make_config


def rows(label, count, **fields):
    return [{"text": f"{label} {n}", "labels": [label], **fields} for n in range(count)]


def folder_of(path, **splits):
    for split, own in splits.items():
        write_jsonl(path / f"{split}.jsonl", own)
    return path


def report(capsys, *arguments):
    assert call("check", *arguments) == 0
    return re.sub(" +", " ", capsys.readouterr().out)


def test_counts_rare_and_unseen_labels_and_copies_are_reported(tmp_path, capsys):
    copies = [{"text": "FOOD  0", "labels": ["staff"]}, {"text": "food 1", "labels": ["food"]}]
    new = [{"text": "x" * 99, "labels": ["Staff"]}, {"text": "parked", "labels": ["parking"]}]
    train = rows("food", 30) + rows("staff", 12) + rows("stafff", 1) + copies
    data = folder_of(tmp_path, train=train, validation=train[:3] + new, test=train[30:31])
    shown = report(capsys, data)
    for expected in [
        "\nrows 45 5 1",
        "\nlongest 8 99 7",
        "\nfood 31 3 0\nstaff 13 1 1\nstafff 1 0 0\nparking 0 1 0",
        "'Staff' as 'staff'",
        "under 10 training rows: 'stafff'.",
        "always a miss: 'parking'.",
        "'stafff' for 'staff'",
        "2 training rows, 1 with other labels (such as ids 1 and 44)",
        "Also in train: 3 validation rows",
        "Also in train: 1 test row (such as id 1). Test scores will be too high.",
        "Ready: single-label, 3 labels. Rows used: 45 train, 2 validation, 1 test.",
    ]:
        assert expected in shown


def test_clean_data_gets_no_remark(tmp_path, capsys):
    validation = [{"text": "new", "labels": ["food"]}]
    data = folder_of(tmp_path, train=rows("food", 10) + rows("bed", 10), validation=validation)
    assert report(capsys, data).split("\n\n")[-1].startswith("Ready")


def test_what_hints_at_a_misread_file_is_reported(tmp_path, capsys):
    train = rows("food", 100, id="same") + [{"text": n, "labels": "Home, Garden"} for n in "ab"]
    train += rows("nan", 1) + rows("food/nan", 1)
    shown = report(capsys, folder_of(tmp_path, train=train))
    assert "Read as labels: 'nan'" in shown and "several labels each: 'food/nan'" in shown
    assert "'Garden', 'Home' occur only together" in shown
    assert "All but 2 training rows (such as id 101)" in shown
    assert "id of an earlier row: 99 training rows" in shown


def test_bad_spans_of_every_split_fail_the_check_and_stop_training(tmp_path, capsys):
    outside, stranger = ([{"start": 0, "end": end, "labels": ["bed"]}] for end in (99, 2))
    data = folder_of(
        tmp_path, train=rows("bed", 1, spans=outside), test=rows("a", 1, spans=stranger)
    )
    message = r"train.jsonl, line 1: .*not within.*\n.*test.jsonl, line 1: .*document lacks"
    assert call("check", data) == 1
    assert re.search(message, capsys.readouterr().err)
    with pytest.raises(UserError, match=message):
        protositex.train(data, encoder="no/such-encoder")
    for command in ("train", "tune"):
        assert call(command, data, "--out", tmp_path / "run", "--encoder", "no/such-encoder") == 1
        assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "run").exists()


def test_the_config_is_applied_and_checked(tmp_path, capsys):
    data = write_jsonl(tmp_path / "a.jsonl", [{"review": "a", "labels": ["x", "y"]}])
    (config := tmp_path / "c.yaml").write_text("text_column: review\ntask: single-label\n")
    assert call("check", data, "--config", config) == 1
    assert "needs exactly one" in capsys.readouterr().err
    assert "Ready: multi-label" in report(capsys, data, "--config", config, "--task", "multi-label")
    config.write_text("epochs: 3\ntext_column: review\nepochs: 9\n")
    assert call("check", data, "--config", config) == 1
    assert "'epochs' is there twice" in capsys.readouterr().err
    (data := tmp_path / "a.csv").write_text("text,food,bed,paid\na,1,1,1\n")
    config.write_text("label_column: [food, bed]\n")
    assert "2 labels" in report(capsys, data, "--config", config)


def test_a_label_that_only_the_test_file_has_is_named_and_counted_as_missed(tmp_path, trained):
    test = [*make_rows(5, 0), {"text": "the soup was so cold.", "labels": ["FOOD", "parking"]}]
    source, out = write_jsonl(tmp_path / "test.jsonl", test), tmp_path / "m.json"
    assert call("evaluate", trained(), source, "--out", out, "--no-evidence") == 0
    measures = json.loads(out.read_text())
    assert measures["unseen_labels"] == ["parking"]
    assert measures["per_label"]["parking"] == {"precision": 0, "recall": 0, "f1": 0, "support": 1}


def test_the_check_needs_no_model_no_other_reader_and_no_unicode_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    absent = ["torch", "transformers", "ray", "mlflow", "pandas", "python_calamine", "xlsxwriter"]
    shown = run_without(absent, "check", folder_of(tmp_path, train=rows("é", 1) + rows("a", 1)))
    assert "\\xe9" in shown and "Ready: single-label" in shown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("objective: pointing", "no validation row has any"),
        ("recipe: pair\ndescriptions: {fod: soup}", "'fod' has a description"),
        ("batch-size: 8\nbatch_size: 64", "'batch_size' is there twice"),
    ],
)
def test_settings_that_training_would_refuse_are_refused(tmp_path, capsys, settings, message):
    data = write_jsonl(tmp_path / "rows.jsonl", rows("food", 20) + rows("staff", 20))
    (config := tmp_path / "config.yaml").write_text(settings)
    assert call("check", data, "--config", config) == 1
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_setting_that_is_text_stays_text_whatever_yaml_would_make_of_it(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(
        "language: no\nsheet: 2024\nlabel_column:\nrecipe: pair\ndescriptions: {1: one}"
    )
    config = make_config({}, file)
    assert (config.language, config.sheet, config.label_column) == ("no", "2024", None)
    assert config.descriptions == {"1": "one"}
