"""Model folders written by earlier versions. They are never rewritten, only added to."""

import json
from pathlib import Path

import pytest

import protositex

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("name", ["format-1-default", "format-1-paper", "format-1-baseline"])
def test_a_stored_model_still_gives_its_scores_and_its_evidence(name):
    expected = json.loads((STORED / f"{name}.json").read_text())
    found = protositex.load(STORED / name).explain([record["text"] for record in expected])
    for record, before in zip(found, expected, strict=True):
        assert record["scores"] == pytest.approx(before["scores"], abs=1e-4)
        assert record["labels"] == before["labels"]
        assert record["prototypes"] == before["prototypes"]
