import json
import math
import pickle
from dataclasses import replace

import pytest
from support import ROOT, make_rows

import protositex
from protositex_cli.main import main
from protositex_cli.terminal import make_console
from protositex_cli.views import explanation_view, measures_view, prototype_view

STORED = ROOT / "tests" / "stored"
TEXTS = [row["text"] for row in make_rows(30, 5)]


@pytest.fixture(scope="module", params=["default", "paper", "baseline", "single-label"])
def any_model(request, trained):
    if request.param == "single-label":
        return protositex.load(trained(multi_label=False))
    return protositex.load(STORED / f"format-1-{request.param}")


@pytest.fixture(scope="module")
def stored():
    return protositex.load(STORED / "format-1-default")


def logit(score):
    return math.log(score / (1 - score))


def printed(view, capsys):
    make_console().print(view)
    return capsys.readouterr().out


def test_a_contrast_adds_up_to_the_gap_between_the_two_scores(any_model):
    scale = logit if any_model.spec.multi_label else math.log
    records = any_model.explain(TEXTS, versus="room")
    assert any(record["versus"]["contrasts"] for record in records)
    for record in records:
        scores, contrasts = record["scores"], record["versus"]["contrasts"]
        assert [one["label"] for one in contrasts] == [x for x in record["labels"] if x != "room"]
        for contrast in contrasts:
            shares = [clause["contribution"] for clause in contrast["clauses"]]
            gap = scale(scores[contrast["label"]]) - scale(scores["room"])
            assert contrast["margin"] == pytest.approx(gap, abs=1e-3)
            assert contrast["bias"] + sum(shares) == pytest.approx(gap, abs=1e-3)
            assert shares == sorted(shares, reverse=True)


def test_the_shortfall_is_the_distance_to_being_predicted(any_model):
    multi_label = any_model.spec.multi_label
    scale = logit if multi_label else math.log
    records = any_model.explain(TEXTS, versus="room")
    assert len({"room" in record["labels"] for record in records}) == 2
    for record in records:
        versus, scores = record["versus"], record["scores"]
        needed = any_model.thresholds["room"] if multi_label else max(scores.values())
        assert versus["needed"] == needed
        expected = max(scale(needed) - scale(scores["room"]), 0)
        assert versus["shortfall"] == pytest.approx(expected, abs=1e-3)


def test_versus_changes_nothing_else_and_cites_what_it_names(any_model):
    for plain, record in zip(
        any_model.explain(TEXTS), any_model.explain(TEXTS, versus="room"), strict=True
    ):
        assert record.pop("versus")["closest"]["prototype"] in [None, *record["prototypes"]]
        assert record | {"prototypes": {}} == plain | {"prototypes": {}}


def test_the_closest_clause_is_the_one_that_a_lower_threshold_cites(stored):
    strict = stored.explain(TEXTS, thresholds={"room": 1}, versus="room")
    for record, lenient in zip(strict, stored.explain(TEXTS, thresholds=0), strict=True):
        (entry,) = (one for one in lenient["evidence"] if one["label"] == "room")
        assert record["versus"]["closest"] == entry["clauses"][0]
        json.dumps(record, allow_nan=False)


def test_a_blank_text_has_no_closest_clause(any_model, capsys):
    (record,) = any_model.explain(" ", versus="room")
    assert record["versus"]["closest"] is record["versus"]["shortfall"] is None
    assert "no label" in printed(explanation_view(record, any_model.labels), capsys)


def test_an_unknown_label_is_refused_before_any_text_is_read(stored):
    with pytest.raises(protositex.UserError, match="Did you mean 'room'"):
        stored.stream_explanations(TEXTS, versus="rooom")


def test_a_record_is_still_a_plain_dictionary(stored):
    (record,) = stored.explain(TEXTS[0], versus="room")
    assert json.loads(json.dumps(record)) == record == pickle.loads(pickle.dumps(record))


def test_the_command_prints_the_comparison(stored, capsys):
    text = "the soup was so cold. we left early."
    command = ["explain", str(STORED / "format-1-default"), "--text", text, "--versus", "room"]
    assert main(command) == 0
    record = json.loads(capsys.readouterr().out)
    assert [record] == stored.explain(text, versus="room")
    assert main([*command, "--format", "text"]) == 0
    shown, closest = capsys.readouterr().out, record["versus"]["closest"]
    assert f"logit {record['versus']['shortfall']:.2f} short" in shown
    assert f'closest: "{text[closest["start"] : closest["end"]]}"' in shown
    assert "food rather than room" in shown


def test_a_summary_is_cited_and_printed_with_its_name(stored, capsys):
    named = replace(stored, prototypes=[replace(p, summary="On meals.") for p in stored.prototypes])
    (record,) = named.explain("the soup was so cold.")
    assert [one["summary"] for one in record["prototypes"].values()] == ["On meals."]
    assert "On meals." in printed(explanation_view(record, named.labels), capsys)
    assert "On meals." in printed(prototype_view(named.prototypes[0]), capsys)


def test_extra_measures_are_printed_for_the_splits_that_have_them(stored, capsys):
    plain = stored.training["scores"]["validation"]
    fuller = plain | {"evidence": {"pointing": 0.5}, "prototypes": {"coverage": 0.25}}
    shown = printed(measures_view({"validation": fuller, "test": plain}), capsys)
    rows = [line.split() for line in shown.splitlines()]
    assert ["pointing", "50.0", "-"] in rows and ["coverage", "25.0", "-"] in rows
    assert "Evidence" not in printed(measures_view({"test": plain}), capsys)
