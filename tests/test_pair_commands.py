"""A stored pair model through the commands, the page and the benchmarks."""

import csv
import json

import pytest
import torch
from support import STORED, call, make_rows, roughly, write_jsonl
from test_browser import MARKUP, tab, visit  # noqa: F401

import protositex
from benchmarks import deletion, intents, shortlist
from protositex.reports.explanations import explanations_page
from tracking import s3

MODEL = STORED / "format-2-pair"
SOUP = "we left early, the soup was so cold."
ROWS = make_rows(24, 1, single_label=True)


@pytest.fixture(scope="module")
def pair():
    return protositex.load(MODEL)


def test_the_stored_model_still_gives_its_scores_and_its_links(pair):
    expected = json.loads(MODEL.with_suffix(".json").read_text())
    found = pair.explain([record["text"] for record in expected])
    for entry in (entry for record in found for entry in record["links"]):
        del entry["links"][3:]
    assert found == roughly(expected)


def test_predict_takes_a_shortlist_and_labels_that_were_never_trained(tmp_path, capsys):
    (file := tmp_path / "labels.yaml").write_text("food: garage\n")
    added = ["--add-label", "lift", "--add-label", "meals=soup bread coffee"]
    assert (
        call("predict", MODEL, "--text", SOUP, "--descriptions", file, *added, "--shortlist=2") == 0
    )
    record = json.loads(capsys.readouterr().out)
    assert record["labels"] == ["meals"] and len(record["scores"]) == 5
    assert sum(score > 0 for score in record["scores"].values()) == 2


def test_the_terminal_shows_the_links_and_whether_they_reproduce_the_choice(pair, capsys):
    text = f"[red]\x1b]0;title\x07 {SOUP}"
    assert call("explain", MODEL, "--text", text, "--versus=staff", "--format=text") == 0
    shown, link = capsys.readouterr().out, pair.explain(text)[0]["links"][0]["links"][0]
    assert f"{link['strength']:.3f} {text[link['start'] : link['end']]} → " in shown
    assert "food rather than staff: The links reproduce" in shown
    assert "[red]" in shown and "\x1b]" not in shown


@pytest.mark.parametrize("versus", [None, "food", "staff"])
def test_a_table_names_the_rival_and_whether_the_links_reproduce_the_choice(pair, tmp_path, versus):
    file, out = write_jsonl(tmp_path / "rows.jsonl", [*ROWS, {"text": ""}]), tmp_path / "out.csv"
    assert call("explain", MODEL, file, "--out", out, *[f"--versus={versus}"] * bool(versus)) == 0
    *rows, blank = csv.DictReader(out.read_text("utf-8-sig").splitlines())
    records = pair.explain([row["text"] for row in ROWS], versus=versus)
    for row, record in zip(rows, records, strict=True):
        (answer,) = record["reproduced"]
        assert row["versus_label"] == answer["versus"] and " → " in row["versus_links"]
        for rule in "magnitude", "concentration":
            assert row[f"reproduced_by_{rule}"] == str(int(answer[rule]))
    assert blank["reproduced_by_magnitude"] == ""


def test_descriptions_are_read_from_s3(s3_folder, tmp_path, capsys):
    (file := tmp_path / "labels.yaml").write_text("food: garage\nmeals: soup bread coffee\n")
    s3.upload(file, uri := f"{s3_folder}/labels.yaml")
    assert call("predict", MODEL, "--text", SOUP, "--descriptions", uri) == 0
    assert json.loads(capsys.readouterr().out)["labels"] == ["meals"]


def test_evaluate_gives_the_reproduction_table_and_its_plot(tmp_path, capsys):
    file, out, plot = (
        write_jsonl(tmp_path / "rows.jsonl", ROWS),
        tmp_path / "m.json",
        tmp_path / "m.png",
    )
    assert call("evaluate", MODEL, file, "--out", out, "--plot", plot, "--reread=1") == 0
    entries = json.loads(out.read_text())["links"]
    asked = {one["rivals"]: one["questions"] for one in entries if one["texts"] == "all"}
    # Twenty pairs pay for six texts with three labels.
    assert asked == {"one": 24, "runner_up": 24, "each": 12, "all": 6}
    assert "With special tokens" in capsys.readouterr().out
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_commands_that_cannot_apply_refuse(tmp_path, capsys):
    (edits := tmp_path / "edits.yaml").write_text("disable: [food/1]\n")
    other, rows = STORED / "format-1-default", write_jsonl(tmp_path / "rows.jsonl", ROWS)
    for arguments, message in (
        (["prototypes", MODEL], "no prototypes"),
        (["edit", MODEL, edits, "--out", tmp_path / "new"], "no prototypes"),
        (["predict", MODEL, "--text", SOUP, "--shortlist=1"], "2 labels or more"),
        (["predict", MODEL, "--text", SOUP, "--add-label=x=waiter"], "as the same words"),
        (["predict", other, "--text", SOUP, "--add-label=lift"], "--recipe pair"),
        (["evaluate", other, rows, "--plot", tmp_path / "m.png"], "pair model"),
    ):
        assert call(*arguments) != 0
        assert message in " ".join(capsys.readouterr().err.split())
    assert {path.name for path in tmp_path.iterdir()} == {"edits.yaml", "rows.jsonl"}


def test_the_page_draws_each_link_between_its_two_words(visit, pair):  # noqa: F811
    model = pair.with_labels({"<i>lift</i>": f"lift {MARKUP[:12]}"})
    texts = [f"😀 {MARKUP} {SOUP}", "", *(row["text"] for row in ROWS)]
    records = model.explain(texts, versus="<i>lift</i>")
    gold = [["room"], None, *(record["labels"] for record in records[2:])]
    page = visit(explanations_page(records, model.labels, gold))
    first = page.locator(".document").first
    assert first.locator(".text").text_content() == texts[0]
    assert first.locator(".chip").all_text_contents() == [records[0]["labels"][0], "<i>lift</i>"]
    assert page.locator("main b, main i").count() == 0

    ends = """path => [0, path.getTotalLength()].map((along, end) => {
        const point = path.getPointAtLength(along).matrixTransform(path.getScreenCTM());
        return document.elementFromPoint(point.x, point.y + (end ? -3 : 3)).textContent;
    })"""
    entry = records[0]["links"][0]
    for width in (420, 1200):
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        for path, link in zip(first.locator("path").all()[:3], entry["links"], strict=False):
            assert path.evaluate(ends) == [
                texts[0][link["start"] : link["end"]],
                entry["wording"][link["label_start"] : link["label_end"]],
            ]
    first.locator(".wording .word").first.focus()
    assert 0 < first.locator("path.faded").count() < first.locator("path").count()

    page.click("#next")
    assert page.locator(".document").count() == 6
    page.select_option("[name=show]", "wrong")
    assert page.locator(".about .wrong").all_text_contents() == ["gold: room"]
    assert page.locator(".document").count() == 1


def test_integrated_gradients_follow_the_score_that_predict_gives(pair):
    (case,) = deletion.make_cases(pair, [SOUP, "too short"])
    weight = pair.encoder.transformer.get_input_embeddings().weight
    score = deletion.score_of(pair, case, weight[torch.tensor(case.piece.ids)].repeat(2, 1, 1))
    assert score.tolist() == pytest.approx([case.scores["food"]] * 2, abs=1e-5)
    unknown = pair.predict("x x x, x x x x x.")[0]["scores"]["food"]
    shares = deletion.by_gradients(pair, "<unk>", 100, case)
    assert shares.sum() == pytest.approx(case.scores["food"] - unknown, abs=0.02)


def test_the_benchmarks_run_and_lime_beats_random_words(tmp_path):
    (folder := tmp_path / "toy").mkdir()
    write_jsonl(folder / "train.jsonl", make_rows(40, 0, single_label=True))
    write_jsonl(folder / "validation.jsonl", ROWS)
    common, out = ["--data", str(tmp_path), "--set=toy"], tmp_path / "figures.json"
    deletion.main(
        [str(MODEL), *common, f"--out={out}", "--documents=6", "--samples=60", "--steps=4"]
    )
    methods = json.loads(out.read_text())["methods"]
    assert methods["LIME"]["drop_1"] > methods["random words"]["drop_1"] + 0.2
    shortlist.main([str(MODEL), *common, f"--out={out}", "--sizes", "0", "2", "--repeats=1"])
    sizes = json.loads(out.read_text())["sizes"]
    assert sizes["2"]["tokens"] < sizes["all"]["tokens"]
    settings = [f"start_from={MODEL}", "steps=1", "recipe=pair"]
    intents.main([*common, f"--out={tmp_path / 'run'}", "--shots=4", *settings])
    figures = json.loads((tmp_path / "run" / "validation.json").read_text())
    assert figures["links"][0]["questions"] == 24
