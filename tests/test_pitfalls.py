"""Mistakes that text classifiers are known for, and that no other test would catch."""

import json

import pytest
from support import (
    EXACT,
    FAST,
    largest_difference,
    make_rows,
    model_weights,
    run_command,
    write_jsonl,
)

import protositex
from protositex.training.events import Stepped

RECIPES = ["default", "paper", "baseline", "pair"]


def of_length(sentences, label):
    """Its first sentence has the label."""
    text = f"the {label} was so cold." + " we left early." * (sentences - 1)
    return {"text": text, "labels": [label]}


UNEVEN = [of_length(n, label) for n in (1, 2, 9, 20) for label in ("soup", "bed")]
HELD_OUT = [of_length(3, "soup"), of_length(4, "bed")]


@pytest.mark.parametrize("recipe", RECIPES)
def test_blank_short_and_long_documents_train_together_and_in_any_micro_batches(
    tmp_path, encoder, recipe
):
    rows = [*UNEVEN, *({"text": blank, "labels": []} for blank in ("", " \n", "\u200b"))]
    settings = {"encoder": encoder, "recipe": recipe, "steps": 6, "batch_size": 7, **EXACT}
    losses = []
    for accumulation in (1, 4):
        events, out = [], tmp_path / str(accumulation)
        protositex.train(
            rows,
            out,
            validation=HELD_OUT,
            accumulation=accumulation,
            report=events.append,
            **settings,
        )
        steps = [event.metrics for event in events if isinstance(event, Stepped)]
        losses.append([one[name] for one in steps for name in one if name.endswith("/total")])
    whole, cut = model_weights(tmp_path / "1"), model_weights(tmp_path / "4")
    assert all(tensor.isfinite().all() for tensor in whole.values())
    assert len(losses[0]) >= 6 and losses[0] == pytest.approx(losses[1], abs=1e-4)
    assert largest_difference(whole, cut) < 1e-4


def test_a_length_setting_holds_after_loading(tmp_path, encoder):
    protositex.train(UNEVEN, tmp_path, encoder=encoder, steps=2, clause_tokens=8, window_tokens=16)
    (example,) = protositex.load(tmp_path).tokeniser([protositex.Document(1, "very " * 32)])
    assert len(example.starts) == 4 and max(example.context_lengths) <= 16


def test_each_label_keeps_its_score_in_another_process_and_another_order(tmp_path, encoder):
    names = {"staff": "staff", "food": "10", "room": "2", None: "bed"}
    rows = [
        {"text": row["text"], "labels": [names[label] for label in row["labels"] or [None]]}
        for row in make_rows(80, 0)
    ]
    model = protositex.train(rows, tmp_path / "run", encoder=encoder, steps=30, **FAST)
    turned = [row | {"labels": row["labels"][::-1]} for row in reversed(rows)]
    data, out = write_jsonl(tmp_path / "turned.jsonl", turned), tmp_path / "measures.json"
    done = run_command(
        "evaluate", tmp_path / "run", data, "--out", out, env={"PYTHONHASHSEED": "7"}
    )
    assert done.returncode == 0, done.stderr
    expected, found = model.evaluate(rows)["per_label"], json.loads(out.read_text())["per_label"]
    assert len({own["f1"] for own in expected.values()}) > 2
    for name in names.values():
        assert found[name] == pytest.approx(expected[name], abs=1e-4)
