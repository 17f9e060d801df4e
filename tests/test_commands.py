import json
import os
import subprocess
import sys

import pytest
from support import call, read_jsonl, write_jsonl


def test_predict_and_explain_write_a_record_per_row_in_order(tmp_path, trained, model, data):
    rows = read_jsonl(data / "test.jsonl")
    for command in ("predict", "explain"):
        out = tmp_path / f"{command}.jsonl"
        assert call(command, trained() / "model", data / "test.jsonl", "--out", out) == 0
        expected = getattr(model, command)([row["text"] for row in rows])
        assert read_jsonl(out) == [
            one | {"id": row["id"]} for one, row in zip(expected, rows, strict=True)
        ]


def test_one_text_is_printed_and_thresholds_can_be_given(trained, capsys):
    text = ["--text", "the soup was so cold."]
    assert call("predict", trained(), *text, "--threshold", "room=0", "--threshold", "1") == 0
    assert json.loads(capsys.readouterr().out)["labels"] == ["room"]


def test_the_terminal_view_is_coloured_and_shows_text_literally(
    trained, model, capsys, monkeypatch
):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    text = "[red]we[/red] :smile: \x1b]0;title\x07 left. the soup was so cold."
    assert call("explain", trained(), "--text", text, "--format", "text") == 0
    shown = capsys.readouterr().out
    assert "[red]we[/red] :smile:" in shown and "\x1b]" not in shown and "\x07" not in shown
    assert "\x1b[4;32mthe soup was so cold.\x1b[0m" in shown
    assert (
        next(iter(model.explain(text)[0]["prototypes"].values()))["exemplars"][0]["text"] in shown
    )


def test_evaluate_prints_a_table_and_writes_json(tmp_path, trained, model, data, capsys):
    assert call("evaluate", trained(), data / "test.jsonl", "--out", tmp_path / "m.json") == 0
    assert json.loads((tmp_path / "m.json").read_text()) == model.evaluate(data / "test.jsonl")
    assert "macro_f1" in capsys.readouterr().out


def test_prototypes_are_listed_with_their_exemplars(tmp_path, trained, model, capsys):
    assert call("prototypes", trained(), "--out", tmp_path / "p.json") == 0
    listed = json.loads((tmp_path / "p.json").read_text())
    assert [one["id"] for one in listed] == [one.id for one in model.prototypes]
    assert call("prototypes", trained()) == 0
    assert listed[0]["exemplars"][0]["text"] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train DATA --out OUT --batch-sise 4", "Did you mean '--batch-size'"),
        ("train DATA --out OUT --epochs many", "epochs cannot be 'many'"),
        ("train nowhere --out OUT", "nowhere does not exist"),
        ("train DATA --out OUT --encoder DATA", "cannot load the encoder"),
        ("train DATA --out OUT --task single-label", "needs exactly one"),
        ("predict DATA --text hello", "is not a model"),
        ("predict MODEL", "either a FILE or --text"),
        ("predict MODEL FILE --out FILE", "write over"),
        ("predict MODEL FILE --out table.pdf", "ends in .jsonl"),
        ("predict MODEL FILE --device cuda:9", "cannot use the device"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, trained, data, capsys, arguments, message):
    names = {"DATA": data, "OUT": tmp_path, "MODEL": trained(), "FILE": data / "test.jsonl"}
    assert call(*(names.get(word, word) for word in arguments.split())) == 1
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


def test_a_bad_row_leaves_the_earlier_output_as_it_was(tmp_path, trained):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "fine"}] * 600 + [{"txt": "oops"}])
    out = write_jsonl(tmp_path / "out.jsonl", ["earlier"])
    assert call("predict", trained(), source, "--out", out) == 1
    assert read_jsonl(out) == ["earlier"]
    assert sorted(tmp_path.iterdir()) == [source, out]


def run_without(modules, *arguments):
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({modules}));"
        "from protositex_cli.main import main; sys.exit(main())"
    )
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        env=os.environ | {"PYTHONHASHSEED": "123"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def test_a_model_predicts_without_the_training_stack(trained, model):
    text = "the soup was so cold."
    printed = run_without(
        ["ray", "mlflow", "deepspeed", "boto3"], "explain", trained(), "--text", text
    )
    assert json.loads(printed)["scores"] == pytest.approx(
        model.predict(text)[0]["scores"], abs=1e-5
    )


@pytest.mark.parametrize(
    "command", ["", "check", "train", "predict", "explain", "evaluate", "prototypes"]
)
def test_help_imports_nothing_heavy(command):
    assert "usage: protositex" in run_without(
        ["torch", "numpy", "ray", "mlflow"], *command.split(), "--help"
    )
