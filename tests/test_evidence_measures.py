"""Each measure is compared with a plain version that uses only `predict` and `explain`."""

import json
from dataclasses import replace

import numpy as np
import pytest
import support
import torch

import protositex
from protositex import Span, UserError, read_documents
from protositex.evaluation.evaluate import evaluate
from protositex.evaluation.names import MEASURES, flat
from protositex.model.encoder import encode
from protositex_cli.main import main
from tracking import s3


@pytest.fixture(scope="module")
def gold(data):
    return read_documents(data / "test.jsonl")


@pytest.fixture(scope="module")
def training(data):
    return read_documents(data / "train.jsonl")


def measured(model, documents, thresholds=None, **options):
    return flat(evaluate(model, documents, model.cutoffs(thresholds), True, **options))


def entries(model, documents, thresholds=None):
    for document, record in zip(documents, model.explain(documents, thresholds), strict=True):
        for entry in record["evidence"]:
            yield document, entry["label"], entry["clauses"], record["prototypes"]


def in_span(document, label, clause):
    spans = [span for span in document.spans if label in span.labels]
    return any(span.start < clause["end"] and clause["start"] < span.end for span in spans)


def spans_moved(documents):
    """Every other document's spans go to its first word, which is often the wrong place."""
    return [
        replace(one, spans=tuple(Span(0, 2, span.labels) for span in one.spans)) if at % 2 else one
        for at, one in enumerate(documents)
    ]


def without_spans(documents):
    return [replace(one, spans=()) for one in documents]


@pytest.mark.parametrize("threshold", [None, 1e-4])
def test_pointing_and_clause_f1_judge_the_clauses_that_explain_lists(model, gold, threshold):
    documents = spans_moved(gold)
    said = [one for one in documents if one.spans or not one.labels]
    found = list(entries(model, said, threshold))
    pointing = [in_span(d, label, own[0]) for d, label, own, _ in found if label in d.labels]
    listed = [in_span(d, label, clause) for d, label, own, _ in found for clause in own]
    marked = sum(len(one.spans) for one in said)
    measures = measured(model, documents, threshold)
    assert 0.3 < measures["pointing"] == pytest.approx(np.mean(pointing)) != 1
    assert measures["clause_f1"] == pytest.approx(2 * sum(listed) / (len(listed) + marked))
    assert measures["pointing_random"] < 0.5


def test_sufficiency_and_comprehensiveness_come_from_reading_the_text_again(model, gold):
    # A strict threshold, so that some labels do not survive.
    scores = [
        record["scores"][label] for record in model.predict(gold) for label in record["labels"]
    ]
    threshold = float(np.median(scores)) + 1e-6
    kept, lost = [], []
    for document, label, clauses, _ in entries(model, gold, threshold):
        alone = document.text[clauses[0]["start"] : clauses[0]["end"]]
        rest = "".join(
            character
            for at, character in enumerate(document.text)
            if not any(clause["start"] <= at < clause["end"] for clause in clauses)
        )
        first, second = model.predict([alone, rest], threshold)
        kept.append(label in first["labels"])
        lost.append(label not in second["labels"])
    measures = measured(model, gold, threshold)
    assert measures["sufficiency"] == pytest.approx(np.mean(kept))
    assert measures["comprehensiveness"] == pytest.approx(np.mean(lost))
    assert measures["sufficiency_random"] < measures["sufficiency"]
    assert measures["comprehensiveness_random"] < measures["comprehensiveness"]


def test_rereading_is_bounded_repeatable_and_can_be_skipped(model, gold):
    assert measured(model, gold, reread=1)["sufficiency_random"] in (0, 1)
    assert measured(model, gold, reread=9) == measured(model, gold, reread=9)
    assert not {"sufficiency", "comprehensiveness"} & measured(model, gold, reread=0).keys()


def test_exemplar_agreement_asks_the_training_spans(model, gold, training):
    moved = {one.id: one for one in spans_moved(training)}
    verdicts = [
        in_span(moved[one["id"]], label, one)
        for _, label, clauses, prototypes in entries(model, gold)
        for one in prototypes[clauses[0]["prototype"]]["exemplars"]
        if moved[one["id"]].spans
    ]
    agreement = measured(model, gold, training=list(moved.values()))["exemplar_agreement"]
    assert 0 < agreement == pytest.approx(np.mean(verdicts)) != 1


def test_exemplar_agreement_is_absent_where_it_could_not_fail(model, trained, gold, training):
    assert "exemplar_agreement" not in measured(model, gold)
    assert "exemplar_agreement" not in measured(model, gold, training=without_spans(training))
    shared = protositex.load(trained("paper"))
    unlabelled = [replace(one, labels=(), spans=()) for one in training]
    assert measured(shared, gold, training=without_spans(training))["exemplar_agreement"] > 0.5
    assert measured(shared, gold, training=unlabelled)["exemplar_agreement"] == 0
    with pytest.raises(UserError, match="none of the model's exemplars"):
        measured(model, gold, training=[replace(gold[0], text="Another file.")])


def test_prototype_measures_follow_their_definitions(model, gold):
    with torch.no_grad():
        vectors = [encode(model.encoder, [one], "fp32") for one in model.tokeniser(gold)]
        prototypes = model.head.unit_prototypes().flatten(0, 1)[[p.row for p in model.prototypes]]
        cosines = [(model.head.unit_vectors(own) @ prototypes.T).numpy() for own in vectors]
        sides = model.head.standardised(torch.cat(vectors)).numpy(), np.concatenate(cosines)
    centring = np.eye(len(sides[0])) - 1 / len(sides[0])
    first, second = (centring @ side @ side.T @ centring for side in sides)
    between = (prototypes @ prototypes.T).numpy() - 2 * np.eye(len(prototypes))
    cited = [(label, own[0]["prototype"], by_id) for _, label, own, by_id in entries(model, gold)]
    faithful = [
        label in record["labels"]
        for label, name, by_id in cited
        for record in model.predict([one["text"] for one in by_id[name]["exemplars"]])
    ]
    assert model.evaluate(gold)["prototypes"] == pytest.approx(
        {
            "coverage": np.mean([c.max() for c, d in zip(cosines, gold, strict=True) if d.labels]),
            "contrastivity": np.mean(1 - between.max(1).clip(0)),
            "centred_kernel_alignment": (first * second).sum()
            / (np.linalg.norm(first) * np.linalg.norm(second)),
            "fidelity": np.mean(faithful),
            "unused": 1 - len({name for _, name, _ in cited}) / len(model.prototypes),
        },
        abs=1e-4,
    )


def test_undefined_measures_are_absent(model, trained, gold):
    assert not {"pointing", "clause_f1"} & measured(model, without_spans(gold)).keys()
    blank = model.evaluate([{"text": "", "labels": []}])
    assert blank["evidence"] == {} and set(blank["prototypes"]) == {"contrastivity", "unused"}
    json.dumps(blank, allow_nan=False)
    black_box = protositex.load(support.ROOT / "tests/stored/format-1-baseline")
    for measures in (model.evaluate(gold, evidence=False), black_box.evaluate(gold)):
        assert not {"evidence", "prototypes"} & measures.keys()


def test_a_single_label_model_is_judged_on_the_clause_that_explain_puts_first(trained):
    model = protositex.load(trained(multi_label=False))
    gold = read_documents(support.make_rows(40, 5, single_label=True))
    found = entries(model, [one for one in gold if one.spans])
    pointing = [in_span(d, label, own[0]) for d, label, own, _ in found if label in d.labels]
    measures = measured(model, gold)
    assert measures["pointing"] == pytest.approx(np.mean(pointing))
    assert set(MEASURES) - measures.keys() == {"exemplar_agreement"}
    assert all(0 <= value <= 1 for value in measures.values())


def test_the_command_gives_every_named_measure_from_files_on_s3(trained, data, s3_folder, tmp_path):
    s3.upload(data, s3_folder)
    out = tmp_path / "measures.json"
    command = ["evaluate", str(trained()), f"{s3_folder}/test.jsonl", "--out", str(out)]
    assert main([*command, "--training", f"{s3_folder}/train.jsonl"]) == 0
    names = flat(json.loads(out.read_text()))
    assert {name for name in names if not name.endswith("_random")} == set(MEASURES)
    assert main([*command, "--reread", "0"]) == 0
    assert "sufficiency" not in json.loads(out.read_text())["evidence"]
