from dataclasses import replace

import numpy as np
import pytest
import support
import torch

import protositex
from benchmarks import attribution, failures, peers, themes
from benchmarks.models import load_pair
from benchmarks.sets import coarse, read_set
from protositex import Document, Span, UserError
from protositex.data.tokenise import NO_CLAUSE
from protositex.evaluation.rereading import Reader
from protositex.model.pretrained import load_encoder
from protositex.storage import read_json

DEFAULT = support.ROOT / "tests" / "stored" / "format-1-default"


@pytest.fixture(scope="module")
def black_box(tmp_path_factory, encoder):
    folder, rows = tmp_path_factory.mktemp("baseline"), support.make_rows(60, 0)
    settings = {"recipe": "baseline", "encoder": encoder, "steps": 8, **support.FAST}
    protositex.save(protositex.train(rows, **settings), folder)
    return folder


@pytest.fixture(scope="module")
def pair(black_box):
    return load_pair(DEFAULT, black_box)


def logits(model, text):
    return next(model.passes([Document(0, text)], model.cutoffs())).scores.documents[0]


def run(command, data, tmp_path, *arguments):
    flags = [f"--data={data.parent}", f"--set={data.name}", f"--out={tmp_path / 'out.json'}"]
    command.main([*map(str, arguments), *flags])
    return read_json(tmp_path / "out.json")


@pytest.mark.parametrize("family", [None, "mpnet"], ids=["packed", "padded"])
def test_integrated_gradients_add_up_to_the_change_in_the_logit(pair, family, tmp_path):
    baseline = pair[1]
    if family:
        baseline = replace(baseline, encoder=load_encoder(support.make_encoder(tmp_path, family)))
    # Three windows, of which the last is the shortest, so that packing reorders them.
    sentences = [" ".join(support.TOPICS[topic] * 13) + "." for topic in support.TOPICS]
    document = Document(0, "\n".join([*sentences[:2], "the waiter was rather slow. " * 5]))
    [windows], [clauses] = (
        cut([document]) for cut in (baseline.tokeniser, attribution.clauses_of(baseline))
    )
    assert windows.token_ids == clauses.token_ids and len(windows.context_lengths) > 1
    unknown = baseline.tokeniser.tokenizer.unk_token_id
    words = sum(owner != NO_CLAUSE for owner in clauses.token_clauses)
    lengths = [length - 2 for length in windows.context_lengths]
    blank = "\n".join(" ".join(["zzz"] * length) for length in lengths)
    assert sum(lengths) == words
    assert baseline.tokeniser([Document(0, blank)])[0].context_lengths == windows.context_lengths
    change = (logits(baseline, document.text) - logits(baseline, blank))[[2, 0]]
    shares = peers.integrated_gradients(baseline, windows, clauses, [2, 0], unknown, steps=50)
    assert torch.allclose(shares.sum(-1), change, rtol=0.05, atol=0)


def test_occlusion_equals_reading_each_text_alone(pair):
    model, baseline = pair
    examples = model.tokeniser([Document(0, "the soup was cold, the bed was nice.")])
    first, second = (logits(baseline, text) for text in ("the soup was cold,", "the bed was nice."))
    assert np.allclose(peers.occlusion(baseline, examples), [-second, -first], atol=1e-4)
    assert np.allclose(peers.occlusion_of_the_rest(baseline, examples), [first, second], atol=1e-4)


def test_a_peer_is_judged_by_the_clause_that_it_ranks_first(pair):
    baseline = replace(pair[1], thresholds=dict.fromkeys(pair[1].labels, 0.0))
    text = "the soup was cold, the bed was nice."
    documents = [Document(0, text, ("room",), (Span(19, 26, ("room",)),))]
    ranked = {"second": np.array([[0.0] * 3, [1.0] * 3])}
    claims = attribution.explain_baseline(baseline, lambda *_: ranked, documents)["second"]
    assert [(one.label, one.strongest) for one in claims if one.gold == {1}] == [("room", 1)]


def test_attribution_reports_the_library_s_pointing_beside_each_peer(
    pair, black_box, data, tmp_path
):
    methods = run(attribution, data, tmp_path, DEFAULT, black_box, "--steps=4")["methods"]
    measured = pair[0].evaluate(read_set(data.parent, data.name).validation)["evidence"]
    assert methods["prototypes"]["pointing"] == measured["pointing"]
    assert len(methods) == 6
    assert len({own["shared_labels"] for own in methods.values()}) == 1
    assert all(own["labels"] and own["pointing"] is not None for own in methods.values())
    with pytest.raises(UserError, match="has no prototypes"):
        run(attribution, data, tmp_path, black_box, DEFAULT)


def test_labels_that_share_their_only_clause(pair):
    text = "the soup and the bed, the waiter was kind."
    spans = (Span(4, 8, ("food",)), Span(17, 20, ("room",)), Span(26, 32, ("staff",)))
    documents = [
        Document(0, text, ("food", "room", "staff"), spans),
        Document(1, "soup in bed", ("food", "room")),
        Document(2, text + " ", ("food", "room")),
    ]
    shared, alone = failures.labels_in_one_clause(pair[0].tokeniser(documents))
    assert shared == [(one, label) for one in (text, "soup in bed") for label in ("food", "room")]
    assert alone == [(text, "staff")]


def test_a_loud_word_is_one_that_nearly_always_has_its_label():
    train = [Document(0, "so angry", ("anger",))] * 20 + [Document(0, "so so", ("joy",))] * 40
    words = failures.LoudWords.learn(train, ["anger", "joy"])
    assert words.by_label() == {"anger": ["angry"], "joy": []}
    texts = {"love your Angry posts": "joy", "angry": "anger", "lovely": "joy"}
    documents = [Document(0, text, (label,)) for text, label in texts.items()]
    loud, quiet = words.absent_labels(documents)
    assert (loud, quiet) == ([("love your Angry posts", "anger")], [("lovely", "anger")])


def test_outvoted_means_that_one_cut_removes_the_wrong_label(pair):
    filler, food = "we came on monday. it rained all week. ", "the soup was very cold. "
    documents = [Document(0, text) for text in (filler + food, food + filler + food, filler)]
    reader = Reader(pair[0], pair[0].cutoffs())
    by_one_clause, at_all = failures.outvoted(reader, pair[0].tokeniser(documents))
    assert (by_one_clause, at_all) == ([True, False, False], [True, True, False])


def test_failures_judges_both_models_on_the_same_cases(black_box, data, tmp_path):
    found = run(failures, data, tmp_path, DEFAULT, black_box)
    own, other = ([one["cases"] for one in found[name].values()] for name in ("model", "baseline"))
    assert own == other and own[1] > 0
    assert found["model"]["long document outvoted by one clause"] == {"cases": 0, "rate": None}
    assert "soup" in found["loud_words"]["food"]


def test_purity():
    assert themes.purity(zip("aaabb", "xxyyz", strict=True)) == 3 / 5


def test_unused_and_duplicate_prototypes_are_counted(data):
    model, train = protositex.load(DEFAULT), protositex.read_documents(data / "train.jsonl")
    before = themes.spare_prototypes(model, train)
    first, second = (one.row for one in model.prototypes[:2])
    vectors = model.head.prototypes.data.flatten(0, 1)
    vectors[second] = vectors[first]
    after = themes.spare_prototypes(model, train)
    assert after["duplicate_prototypes"] == before["duplicate_prototypes"] + 1
    one_label = themes.spare_prototypes(model, [Document(0, "the soup was very cold.")])
    assert one_label["unused_prototypes"] == len(model.prototypes) - 1


def test_themes_are_scored_against_labels_that_training_never_saw(encoder, tmp_path):
    rows = [
        {"text": f"the {word} was {degree} {quality}", "labels": [f"{topic}_{word}"]}
        for quality in support.QUALITIES[:3]
        for degree in support.DEGREES[:3]
        for topic, words in support.TOPICS.items()
        for word in words
    ]
    (tmp_path / "toy").mkdir()
    for split, own in {"train": rows[18:], "validation": rows[:18]}.items():
        support.write_jsonl(tmp_path / "toy" / f"{split}.jsonl", own)
    cut = coarse(protositex.read_documents(rows[18:]))
    protositex.save(
        protositex.train(cut, encoder=encoder, steps=12, **support.FAST), tmp_path / "m"
    )
    found = run(themes, tmp_path / "toy", tmp_path, tmp_path / "m")
    assert found["purity_by_label_alone"] <= 1 / 3 < found["theme_purity"]
