"""Nothing in a model runs unasked, and no text acts on a terminal."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import STORED, call, make_rows, write_jsonl

import protositex
from protositex import UserError
from protositex_cli.main import main

MODEL = STORED / "format-1-default"
CODE = """
import os
from pathlib import Path
from transformers import RobertaConfig, RobertaModel

class OwnModel(RobertaModel):
    config_class = RobertaConfig

    def forward(self, *arguments, **keywords):
        return super().forward(*arguments, **keywords)

    def __init__(self, config):
        Path(os.environ["MARK"]).touch()
        super().__init__(config)
"""


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def mark(tmp_path, monkeypatch):
    """The file that planted code makes when it runs."""
    monkeypatch.setenv("MARK", str(tmp_path / "ran"))
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    return tmp_path / "ran"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(MODEL, tmp_path / "model")


def test_an_encoders_own_code_needs_the_flag_in_training_and_at_every_load(
    tmp_path, encoder, mark, capsys
):
    own, out, rows = shutil.copytree(encoder, tmp_path / "own"), tmp_path / "run", make_rows(30, 0)
    (own / "modelling.py").write_text(CODE)
    change_json(own / "config.json", auto_map={"AutoModel": "modelling.OwnModel"})
    with pytest.raises(UserError, match="--trust-remote-code"):
        protositex.train(rows, out, encoder=own, steps=2)
    assert not mark.exists()

    model = protositex.train(rows, out, encoder=own, steps=2, trust_remote_code=True)
    shutil.rmtree(own)
    mark.unlink()
    with pytest.raises(UserError, match="--trust-remote-code"):
        protositex.train(rows, start_from=out, steps=2)
    command = ["predict", str(out), "--text", "the soup was cold."]
    assert main(command) == 1 and "--trust-remote-code" in capsys.readouterr().err
    assert not mark.exists()

    assert main([*command, "--trust-remote-code"]) == 0 and mark.exists()
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert scores == pytest.approx(model.predict(command[-1])[0]["scores"], abs=1e-4)
    assert protositex.load(out, trust_remote_code=True).labels == model.labels


def test_an_unknown_architecture_names_the_flag(folder, mark):
    classes = {"AutoConfig": "some/repo--code.Config", "AutoModel": "some/repo--code.Model"}
    change_json(folder / "encoder" / "config.json", model_type="own", auto_map=classes)
    with pytest.raises(UserError, match="--trust-remote-code"):
        protositex.load(folder)


def test_code_and_kernels_that_a_model_names_are_ignored(folder, mark):
    (folder / "encoder" / "code.py").write_text("import os; open(os.environ['MARK'], 'w')")
    change_json(folder / "encoder" / "config.json", attn_implementation="some/kernel")
    change_json(
        folder / "encoder" / "tokenizer_config.json", auto_map={"AutoTokenizer": ["code.T"] * 2}
    )
    assert protositex.load(folder).predict("cold soup") == protositex.load(MODEL).predict(
        "cold soup"
    )
    assert not mark.exists()


def test_a_pickle_in_place_of_the_weights_is_never_opened(folder, mark):
    class Planted:
        def __reduce__(self):
            return Path.touch, (mark,)

    (folder / "encoder" / "model.safetensors").unlink()
    (folder / "encoder" / "pytorch_model.bin").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(UserError, match="cannot load the encoder"):
        protositex.load(folder)
    with pytest.raises(UserError, match="cannot load the encoder"):
        protositex.train(make_rows(30, 0), encoder=folder / "encoder", steps=2)
    assert not mark.exists()


def test_missing_weights_are_not_made_up(folder):
    weights = load_file(path := folder / "encoder" / "model.safetensors")
    save_file({k: torch.clone(v) for k, v in weights.items() if "layer.1." not in k}, path)
    with pytest.raises(UserError, match=r"no weights for encoder\.layer\.1"):
        protositex.load(folder)


def test_no_command_lets_a_text_a_label_or_an_id_act_on_the_terminal(
    tmp_path, encoder, mark, capfd, monkeypatch
):
    def marked(text):
        return f"[bold]{text}\x1b]0;title\x07\x9b2J\u202e"

    rows = [
        {
            "id": marked(row["id"]),
            "text": marked(row["text"]),
            "labels": [*map(marked, row["labels"])],
        }
        for row in make_rows(60, 0)
    ]
    data, out = write_jsonl(tmp_path / "rows.jsonl", rows), tmp_path / "run"
    unseen = write_jsonl(tmp_path / "unseen.jsonl", [{"text": "a", "labels": [marked("new")]}])
    edits = {"add": [{"label": marked("lift"), "examples": [marked("broken lift")]}]}
    (tmp_path / "edits.json").write_text(json.dumps(edits))
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    for command in (
        ["check", data],
        ["train", data, "--out", out, "--encoder", encoder, "--steps", 10],
        ["predict", out, data],
        ["explain", out, data],
        ["explain", out, "--text", rows[1]["text"], "--versus", marked("food")],
        ["explain", out, "--text", rows[1]["text"], "--versus", marked("fod")],
        ["evaluate", out, unseen],
        ["prototypes", out],
        ["edit", out, tmp_path / "edits.json", "--out", tmp_path / "edited", "--data", data],
    ):
        call(*command)
        shown = "".join(capfd.readouterr())
        assert "[bold]" in shown, command
        assert not set(shown) & set("\x07\x9b\u202e") and "\x1b]" not in shown, command
