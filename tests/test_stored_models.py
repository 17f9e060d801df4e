"""Model folders and a run written by earlier versions. They are never rewritten, only added to."""

import json
import shutil

import pytest
from support import STORED, flags

import protositex
from protositex.training.events import Stepped
from protositex.tuning.space import read_space
from protositex_cli import search_run, train
from protositex_cli.main import parse
from protositex_cli.training_run import preparing

ENCODER, ROWS = STORED / "format-1-default" / "encoder", STORED / "format-1-run" / "rows.jsonl"
# The stored runs were begun with these.
SETTINGS = {"warm_up": 0.2, "head_learning_rate": 1e-3, "theme_weight": 0.05}
KINDS = ("default", "paper", "baseline", "edited")


@pytest.mark.parametrize("name", [f"format-1-{kind}" for kind in KINDS])
def test_a_stored_model_still_gives_its_scores_and_its_evidence(name):
    expected = json.loads((STORED / f"{name}.json").read_text())
    found = protositex.load(STORED / name).explain([record["text"] for record in expected])
    for record, before in zip(found, expected, strict=True):
        assert record["scores"] == pytest.approx(before["scores"], abs=1e-4)
        assert record["labels"] == before["labels"]
        assert record["prototypes"] == before["prototypes"]


def test_a_stored_model_can_still_be_edited():
    stored = protositex.load(STORED / "format-1-edited")
    edited = protositex.edit(stored, {"add": [{"label": "lift", "examples": ["broken lift"]}]})
    assert edited.labels[-2:] == ["parking", "lift"] and len(edited.edits.history) == 2
    assert edited.edits.disabled[0].exemplars == stored.edits.disabled[0].exemplars
    assert edited.edits.removed.ids == set(stored.edits.history[0]["remove_exemplars"])
    assert "lift" in edited.predict("broken lift")[0]["labels"]


def copy_of_run(name, tmp_path):
    """A run records where its encoder is."""
    out = shutil.copytree(STORED / name, tmp_path / "run")
    record = json.loads((out / "run.json").read_text())
    record["settings"]["encoder"] = str(ENCODER.resolve())
    (out / "run.json").write_text(json.dumps(record))
    return out


def test_a_stored_run_resumes_from_its_checkpoint(tmp_path):
    out, events = copy_of_run("format-1-run", tmp_path), []
    protositex.train(
        ROWS, out, encoder=ENCODER, steps=20, precision="fp32", report=events.append, **SETTINGS
    )
    assert [event.step for event in events if isinstance(event, Stepped)] == list(range(9, 21))


def test_a_stored_search_goes_on_after_its_trials(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    out = copy_of_run("format-1-search", tmp_path)
    arguments = parse(
        ["tune", str(ROWS), f"--out={out}", *flags(encoder=ENCODER, steps=20, **SETTINGS)]
    )
    configure = train.configure(arguments)
    with preparing(arguments, configure({})) as (preparer, _):
        space = read_space(out / "space.yaml", configure)
        search = search_run.begin_search(arguments, preparer, configure, space)
        best, job = search.conclude()
        assert (best.number, best.best.step, job.config.alphas) == (1, 20, (0.01, 0.98, 0.01))
        assert search.next_trial()[0].number == 2
