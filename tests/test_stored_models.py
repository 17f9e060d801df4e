"""Model folders and a run written by earlier versions. They are never rewritten, only added to."""

import json
import shutil
from pathlib import Path

import pytest

import protositex
from protositex.training.events import Stepped

STORED = Path(__file__).parent / "stored"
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


def test_a_stored_run_resumes_from_its_checkpoint(tmp_path):
    out, encoder = (
        shutil.copytree(STORED / "format-1-run", tmp_path / "run"),
        STORED / "format-1-default" / "encoder",
    )
    record = json.loads((out / "run.json").read_text())
    record["settings"]["encoder"] = str(encoder.resolve())
    (out / "run.json").write_text(json.dumps(record))
    events = []
    protositex.train(
        out / "rows.jsonl", out, encoder=encoder, steps=20, precision="fp32", report=events.append
    )
    assert [event.step for event in events if isinstance(event, Stepped)] == list(range(9, 21))
