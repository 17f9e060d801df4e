import json
import re
from collections.abc import Sequence
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from support import FAST, ROOT, make_rows, write_jsonl

import protositex
from protositex import Document, read_documents
from protositex.editing.record import EditRecord, Removed
from protositex.explain.prototypes import Exemplar, Prototype, clause_key
from protositex.reports import cards, curves, survey
from protositex.reports.mistakes import confusions
from protositex.reports.run import write_run_report
from protositex_cli.main import main
from tracking import s3

STORED = ROOT / "tests" / "stored"
DEFAULT = STORED / "format-1-default"
TRAIN, VALIDATION = read_documents(make_rows(120, 0)), read_documents(make_rows(40, 1))
HISTORY = [
    {"step": 1, "warm_up/total": 0.9, "throughput/tokens_per_second": 5000.0},
    {"step": 2, "classification/total": 0.5, "clustering/proximity": 0.3},
    {"step": 3, "classification/total": 0.25, "validation/macro_f1": 0.75},
]


@pytest.fixture(scope="module")
def stored():
    return protositex.load(DEFAULT)


@pytest.fixture
def report(tmp_path):
    def write(model, train=TRAIN, validation=VALIDATION, history=HISTORY):
        write_run_report(model, train, validation, history, tmp_path / "report.html")
        return (tmp_path / "report.html").read_text()

    return write


def call(*arguments):
    return main([str(argument) for argument in arguments])


def words_of(markup):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def section(page, name):
    found = re.search(f'<section id="{name}">.*?(?=<section id=|</main>)', page, re.DOTALL)
    return words_of(found.group()) if found else ""


def card_of(page, model, prototype_id):
    number = [one.id for one in model.prototypes].index(prototype_id)
    return words_of(re.search(f'id="prototype-{number}".*?</article>', page, re.DOTALL).group())


def documents_of(path):
    return json.loads(re.search('id="data">(.*?)</script>', path.read_text())[1])["documents"]


@pytest.mark.parametrize("recipe", ["default", "paper", "baseline", "single-label"])
def test_every_kind_of_model_gets_a_report_even_on_tiny_data(recipe, trained, report):
    single = recipe == "single-label"
    model = protositex.load(trained(multi_label=False) if single else STORED / f"format-1-{recipe}")
    page = report(model)
    f1 = model.training["scores"]["validation"]["per_label"]["room"]["f1"]
    assert "room" in section(page, "scores") and f"{100 * f1:.1f}" in section(page, "scores")
    assert re.findall(r"<figcaption>(\w+)", page) == [
        "Warm",
        "Classification",
        "Clustering",
        "Validation",
    ]
    assert bool(section(page, "map")) == (recipe != "baseline")
    for prototype in model.prototypes:
        assert all(one.text in card_of(page, model, prototype.id) for one in prototype.exemplars)
    for tiny in ([], [Document(1, " ")], VALIDATION[:1], VALIDATION[1:2] * 3):
        assert not re.search(r"\bnan\b", report(model, tiny, tiny, HISTORY[: len(tiny)]))


def test_use_and_precision_are_those_of_the_explanations(stored, report):
    # Half of the gold labels are taken away, so that precision is not simply 1.
    validation = [
        replace(one, labels=one.labels[: at % 2 * 2]) for at, one in enumerate(VALIDATION)
    ]
    page = report(stored, validation=validation)

    def outcomes(documents, prototype):
        return [
            entry["label"] in document.labels
            for document, record in zip(documents, stored.explain(documents), strict=True)
            for entry in record["evidence"]
            if entry["clauses"][0]["prototype"] == prototype.id
        ]

    for prototype in stored.prototypes:
        card, tested = card_of(page, stored, prototype.id), outcomes(validation, prototype)
        assert f" {len(outcomes(TRAIN, prototype))} in training" in card
        assert (f" {sum(tested)} of {len(tested)} on" if tested else "unused on") in card


def test_a_planted_shortcut_is_exposed(tmp_path, encoder, report):
    phrase = "a garage too full"
    rows = make_rows(200, 0)
    # The label has no sign but the phrase, which nine in ten of its documents end with.
    for number, row in enumerate(rows[::3]):
        row["labels"] = [*row["labels"], "lift"]
        row["text"] += f" {phrase}." if number % 10 else ""
    model = protositex.train(rows, tmp_path / "run", encoder=encoder, steps=200, **FAST)
    findings = section(report(model, read_documents(rows)), "flags")
    assert re.search(rf"Stock phrase lift/\d .* same words\. {phrase}", findings)


def test_varied_clauses_are_no_stock_phrase(stored, report):
    assert "Stock phrase" not in section(report(stored), "flags")


def test_imprecise_and_idle_prototypes_are_flagged_weak(stored, report):
    assert "It was right" not in report(stored)
    soup = [Document(at, "the soup was so cold.") for at in range(40)]
    (cited,) = stored.explain(soup[:1])[0]["prototypes"]
    page = report(stored, soup, soup[:6])
    for prototype in stored.prototypes:
        card = card_of(page, stored, prototype.id)
        assert ("Weak. It was right 0 of 6" in card) == (prototype.id == cited)
        assert ("Weak. It decided none" in card) == (
            cited != prototype.id and prototype.label == "food"
        )


def test_near_duplicates_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr(cards, "ROWS_AT_ONCE", 4)
    slots = np.random.default_rng(0).normal(size=(10, 1, 32))
    slots[9], slots[5] = 3 * slots[1] + 0.01, slots[4]
    made = cards.make_cards([Prototype(str(at), "a", at, "", []) for at in range(10)], slots)
    pairs = [(card.prototype.id, flag.other.prototype.id) for card in made for flag in card.flags]
    assert pairs == [("5", "4"), ("9", "1")]


def test_mislabelled_rows_are_listed_and_the_others_are_not(stored, report):
    wrong = [
        Document("lacking", "we left early. the soup was so cold."),
        Document("spurious", "it rained all week.", ("room",)),
    ]
    found = section(report(stored, [*TRAIN, *wrong]), "suspects")
    assert re.search(r"lacking none add food \S+ the soup was so cold\.", found)
    assert re.search(r"spurious room drop room \S+ it rained all week\.", found)
    assert "row-" not in found


def test_no_row_is_blamed_for_a_label_that_the_model_has_not_learned(stored, report):
    rows = [Document(at, "the soup was so cold.", ("room",)) for at in range(5)]
    assert "None was found" in section(report(stored, rows), "suspects")


def test_only_the_surest_of_a_flood_of_wrong_labels_are_followed(stored, monkeypatch):
    monkeypatch.setattr(survey, "MOST_WRONG_LABELS", 1)
    lenient = replace(stored, thresholds=dict.fromkeys(stored.labels, 0.0))
    found = survey.survey(lenient, [Document(1, "the waiter was so kind.", ("food",))])
    assert [decision.label for decision in found.all_decisions()] == ["food", "staff"]


def test_confusions_pair_what_was_missed_with_what_was_given(stored):
    golds = [("food",), ("room",), ("room",), (), ("food", "spa")]
    found = survey.survey(stored, [Document(1, "the soup was so cold.", gold) for gold in golds])
    assert confusions(found) == {
        ("food", "food"): 2,
        ("room", "food"): 2,
        (None, "food"): 1,
        ("spa", None): 1,
    }


def test_contact_details_are_never_quoted(stored, report):
    private = [
        Document(f"guest{at}@example.org", f"we left {at}. the soup was so cold 5550123456.")
        for at in range(20)
    ]
    leaky = [Exemplar("guest@example.org", 0, 1, text) for text in ("call 5550123456", "fine")]
    model = replace(stored, prototypes=[replace(p, exemplars=leaky) for p in stored.prototypes])
    page = report(model, [*private, *TRAIN[:60]], private)
    assert "Stock phrase" in section(page, "flags") and "hidden-" in section(page, "suspects")
    for shown in (page, model.explain("the soup was so cold.")[0]._repr_html_()):
        assert "5550123456" not in shown and "example.org" not in shown


@pytest.mark.parametrize("by", ["id", "clause"])
def test_text_that_an_edit_removed_does_not_come_back(stored, report, by):
    clause = "the soup was so cold zebra."
    rows = [Document("gone", f"we left {at}. {clause}", ("room",) * (at % 2)) for at in range(20)]
    train = [*rows, *TRAIN[:60]]
    page = report(stored, train, rows)
    assert all("zebra" in section(page, name) for name in ("flags", "map", "suspects"))
    removed = Removed(ids={"gone"}) if by == "id" else Removed(keys={clause_key(clause)})
    assert "zebra" not in report(replace(stored, edits=EditRecord(removed=removed)), train, rows)


def test_a_report_reads_a_bounded_part_of_a_huge_run(stored, report, monkeypatch):
    class Endless(Sequence):
        read = 0

        def __len__(self):
            return 10**8

        def __getitem__(self, index):
            self.read += 1
            return TRAIN[index % len(TRAIN)]

    assert len(survey.survey(replace(stored, training={"step": 30}), Endless()).documents) == 240
    monkeypatch.setattr(survey, "MOST_DOCUMENTS", 50)
    history = [{"step": step, "classification/total": 1 / step} for step in range(1, 100_001)]
    page = report(stored, train := Endless(), history=history)
    assert train.read == 50 and "a sample of 50 of the 100,000,000" in section(page, "suspects")
    assert len(page) < len(report(stored)) + 5_000
    monkeypatch.setattr(survey, "MOST_CHARACTERS", 1)
    assert len(survey.survey(stored, train).documents) == 1


def test_a_curve_spans_its_steps_and_is_scaled_by_its_ticks():
    history = [{"step": 10 + at, "warm_up/total": 4.0 - at} for at in range(5)]
    (chart,) = curves.charts([*history, {"step": 15, "warm_up/total": float("nan")}])
    assert (chart.first_step, chart.last_step) == (10, 14)
    assert chart.lines[0].points[::2] == [(0, 0), (160, 75), (320, 150)]
    assert chart.ticks[::2] == [(150, "0"), (75, "2"), (0, "4")]


@pytest.mark.parametrize(
    ("table", "flags", "errors"),
    [
        ("text,labels\nT,food\nT,room\nT,\n", [], [0, 2, None]),
        ("text,labels\nT,food\nT,\n", ["--blank-labels", "none"], [0, 1]),
        ("text,food,room\nT,1,0\nT,1,1\n", [], [0, 1]),
        ("text,topic\nT,room\n", ["--label-column", "topic"], [2]),
        ("text,verified,mobile\nT,1,0\n", [], [None]),
        ("text,label\nT,5 stars\n", [], [None]),
    ],
)
def test_gold_labels_are_used_where_the_file_has_them(tmp_path, capsys, table, flags, errors):
    source, out = tmp_path / "in.csv", tmp_path / "out.html"
    source.write_text(table.replace("T", "the soup was so cold."))
    assert call("explain", DEFAULT, source, "--out", out, *flags) == 0
    assert [one["errors"] for one in documents_of(out)] == errors
    assert ("will not show errors" in capsys.readouterr().err) == ("stars" in table)


def test_pages_are_made_from_and_written_to_s3(tmp_path, s3_folder):
    s3.upload(write_jsonl(tmp_path / "in.jsonl", make_rows(5, 0)), f"{s3_folder}/in.jsonl")
    s3.upload(DEFAULT, model := f"{s3_folder}/stored")
    out = f"{s3_folder}/out.html"
    assert call("explain", model, f"{s3_folder}/in.jsonl", "--out", out) == 0
    assert [one["errors"] for one in documents_of(s3.download(out, tmp_path / "o"))] == [0] * 5
    assert call("prototypes", model, "--out", tmp_path / "p.html") == 0
    assert "food/1" in (tmp_path / "p.html").read_text()


def test_the_gallery_is_measured_only_when_data_is_given(tmp_path, stored, data):
    out, first = tmp_path / "gallery.html", stored.prototypes[0]
    for flags in ([], ["--data", data]):
        assert call("prototypes", DEFAULT, "--out", out, *flags) == 0
        card = card_of(out.read_text(), stored, first.id)
        assert first.exemplars[0].text in card and ("Precision" in card) == bool(flags)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("explain MODEL FILE --out OUT --versus rooom", "Did you mean 'room'"),
        ("explain MODEL FILE --out OUT --label-column topic", "no 'topic' among"),
        ("explain MODEL FILE --out page.pdf", ".parquet or .html"),
        ("explain MODEL --out OUT", "either a FILE or --text"),
        ("explain MODEL LONG --out OUT", "up to 50 documents"),
        ("prototypes MODEL --out page.pdf", "ends in .json or .html"),
        ("prototypes MODEL --data FILE", "ends in .html"),
        ("prototypes BASELINE --out OUT", "has no prototypes"),
    ],
)
def test_a_mistake_writes_no_page(tmp_path, data, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr("protositex.reports.explanations.MOST_DOCUMENTS", 50)
    names = {
        "MODEL": DEFAULT,
        "BASELINE": STORED / "format-1-baseline",
        "FILE": data / "test.jsonl",
        "LONG": data / "train.jsonl",
        "OUT": tmp_path / "out.html",
    }
    assert call(*(names.get(word, word) for word in arguments.split())) == 1
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())
