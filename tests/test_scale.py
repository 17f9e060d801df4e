"""Streaming, the limits, and the properties that hold however documents are grouped."""

import copy
import gc
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.exceptions import MlflowException
from support import ROOT, WORDS, make_rows, write_jsonl

import protositex
from benchmarks.scale.__main__ import main as measure
from protositex import Document, UserError
from protositex.data.limits import MOST_CHARACTERS, MOST_LABELS
from protositex.data.seen import text_keys
from protositex.data.splits import draw_validation
from protositex.data.tokenise import Example
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NearestHead, NearestOptions
from protositex.training import rescaling
from protositex_cli.main import main
from tracking.served_model import FITTED, ServedClassifier

STORED = ROOT / "tests" / "stored"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=20)
TEXTS = st.lists(
    st.lists(st.sampled_from([*WORDS, *".,.,\n"]), max_size=90).map(" ".join) | st.text(),
    min_size=1,
    max_size=8,
)


@pytest.fixture(scope="module", params=["1-default", "1-paper", "1-baseline", "2-pair"])
def stored(request):
    return protositex.load(STORED / f"format-{request.param}")


@pytest.fixture(scope="module")
def reloaded(stored, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reloaded") / "model"
    protositex.save(stored, folder)
    return protositex.load(folder)


def scores_by_id(records):
    return np.array(
        [list(one["scores"].values()) for one in sorted(records, key=lambda r: r["id"])]
    )


@SEEDED
@given(texts=TEXTS, tokens=st.integers(1, 200), clauses=st.integers(1, 20), order=st.randoms())
def test_neither_order_nor_chunk_size_changes_a_score(stored, texts, tokens, clauses, order):
    documents = [Document(number, text) for number, text in enumerate(texts)]
    alone = [stored.predict([document])[0] for document in documents]
    order.shuffle(documents)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("protositex.classifier.inference_tokens", lambda device: tokens)
        patch.setattr("protositex.classifier.FEWEST_TOKENS_IN_CHUNK", 0)
        patch.setattr("protositex.model.encoded.CLAUSES_AT_ONCE", clauses)
        together = stored.explain(documents)
    assert [(one["id"], one["text"]) for one in together] == [(d.id, d.text) for d in documents]
    np.testing.assert_allclose(scores_by_id(together), scores_by_id(alone), atol=1e-5)
    for entry in (entry for one in together for entry in one["evidence"]):
        shares = sum(clause["contribution"] for clause in entry["clauses"])
        assert entry["bias"] + shares == pytest.approx(entry["logit"], abs=1e-4)


@SEEDED
@given(texts=TEXTS)
def test_saving_and_loading_changes_no_explanation(stored, reloaded, texts):
    assert reloaded.explain(texts) == stored.explain(texts)


@pytest.mark.parametrize("text", ["the soup was cold.", ""])
def test_an_endless_stream_is_read_only_a_little_ahead(model, text):
    numbers = count()
    records = model.stream_predictions(Document(number, text) for number in numbers)
    assert [one["id"] for one in islice(records, 3)] == [0, 1, 2]
    assert next(numbers) < 10_000 and gc.isenabled()


def test_top_k_keeps_the_best_scores_and_those_of_predicted_labels(model):
    text = "the soup was so cold."
    (full,) = model.predict(text)
    ranked = sorted(full["scores"].items(), key=lambda pair: -pair[1])
    for top_k in (1, 2, 99):
        for (record,) in model.predict(text, top_k=top_k), model.explain(text, None, "room", top_k):
            assert record["labels"] == full["labels"] == ["food"]
            assert list(record["scores"].items()) == ranked[:top_k]
    (record,) = model.predict(text, {ranked[2][0]: 0.0}, top_k=1)
    assert list(record["scores"]) == record["labels"] == [ranked[0][0], ranked[2][0]]
    with pytest.raises(UserError, match="1 or more"):
        model.stream_predictions(text, top_k=0)


def test_a_document_past_the_limit_is_refused_before_it_is_cut(model, monkeypatch):
    monkeypatch.setattr("protositex.data.tokenise.split_texts", None)
    with pytest.raises(UserError, match=r"text 2 has 2,000,001 characters.*Divide it"):
        model.predict(["short", "a" * (MOST_CHARACTERS + 1)])
    assert gc.isenabled()


def test_the_served_model_calls_a_document_past_the_limit_a_bad_request():
    served = ServedClassifier()
    served.load_context(SimpleNamespace(artifacts={"model": STORED / "format-1-default"}))
    params = {"threshold": FITTED, "thresholds": {}, "evidence": False, "versus": "", "top_k": 0}
    with pytest.raises(MlflowException, match="the limit is 2,000,000") as refusal:
        served.predict(None, pd.DataFrame({"text": ["a" * (MOST_CHARACTERS + 1)]}), params)
    assert refusal.value.get_http_status_code() == 400


def test_training_refuses_past_either_limit_before_it_loads_an_encoder():
    rows = [{"text": f"row {number}", "labels": [number]} for number in range(MOST_LABELS + 1)]
    with pytest.raises(UserError, match=r"10,001 different labels.*--label-column"):
        protositex.train(rows, encoder="never-loaded")
    rows[1]["text"] = "a" * (MOST_CHARACTERS + 1)
    with pytest.raises(UserError, match=r"document 2: .*2,000,001 characters"):
        protositex.train(rows[:5], encoder="never-loaded")


def test_the_benchmark_prints_a_row_for_each_size(capsys):
    measure(["clauses", "--size=300"])
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split(" | ")[0] for row in rows] == ["| 100", "| 300"]


def test_validation_is_drawn_from_each_of_thousands_of_labels():
    documents = [Document(number, "", (str(number % 6000),)) for number in range(60_000)]
    drawn = draw_validation(documents, seed=0).nonzero()[0]
    assert sorted(drawn % 6000) == list(range(6000))


@pytest.mark.parametrize("multi_label", [True, False])
def test_a_refit_on_sampled_labels_is_as_accurate_as_one_on_all(monkeypatch, multi_label):
    """With a weak head, some of whose labels are near every document and others near none."""
    torch.manual_seed(0)
    labels, gold = [str(number) for number in range(200)], torch.arange(2000) % 200
    centres = torch.randn(200, 32) + 2 * torch.rand(200, 1)
    examples = [Example("", "", [labels[own]], False, [0], [1], [0], [[]]) for own in gold]
    sample = Encoded(examples, centres[gold] + 1.5 * torch.randn(2000, 32) + 1)
    head = NearestHead(32, 200, multi_label, 0, NearestOptions(1, 32, 8.0))
    head.projection = torch.nn.Identity()
    head.offset.data -= 5
    head.prototypes.data = (centres + 2 * torch.randn(200, 32))[:, None]
    earlier = sample.logits(head)
    head.prototypes.data = centres[:, None]

    def accuracy(count):
        monkeypatch.setattr(rescaling, "LABELS_REFITTED_PER_DOCUMENT", count)
        rescaling.refit_gain_and_offset(own := copy.deepcopy(head), sample, earlier, labels)
        return (sample.logits(own).argmax(1) == gold.numpy()).mean()

    assert accuracy(16) > accuracy(200) - 0.03 > 0.6


def test_the_gallery_never_takes_a_trained_row_for_validation(tmp_path, monkeypatch):
    rows = list({row["text"]: row for row in make_rows(100, 0)}.values())
    model = protositex.load(STORED / "format-1-default")
    keys = text_keys(row["text"] for row in rows)
    model.seen = {"train": np.sort(keys[20:]), "validation": np.sort(keys[:20])}
    protositex.save(model, tmp_path / "model")
    monkeypatch.setattr(
        "protositex.reports.run.measured_gallery_page",
        lambda model, train, validation: " ".join(one.id for one in validation),
    )
    data, out = write_jsonl(tmp_path / "all.jsonl", rows), tmp_path / "page.html"
    assert main(["prototypes", f"{tmp_path}/model", f"--data={data}", f"--out={out}"]) == 0
    assert out.read_text().split() == [row["id"] for row in rows[:20]]
