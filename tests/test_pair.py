"""The recipe `pair`: its fast paths against plain ones, its sampling, and what it learns."""

import copy
from collections import Counter

import numpy as np
import pytest
import torch
from support import (
    EXACT,
    FAST,
    Interruption,
    interrupt_at,
    largest_difference,
    make_encoder,
    make_rows,
    model_weights,
)
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.multiprocessing.reductions import StorageWeakRef
from transformers import AutoModel, PreTrainedTokenizerFast

import protositex
from protositex import UserError
from protositex.data.tokenise import Segmenting, Tokeniser
from protositex.model import attention
from protositex.pair import sampling
from protositex.pair.pieces import cut_texts, join
from protositex.pair.wording import read_descriptions, readable

# The tiny tokenizer does not know the labels' names.
WORDS = {"food": "soup bread coffee", "room": "bed shower", "staff": "waiter"}
# Under a heavier link loss, a tiny random encoder takes longer to learn the labels.
PAIR = {"recipe": "pair", "descriptions": WORDS, "link_weight": 0.5}
ROWS = make_rows(120, 0, single_label=True)
HELD_OUT = make_rows(30, 1, single_label=True)
TEXTS = [row["text"] for row in HELD_OUT]
SOUP = "we left early, the soup was so cold."


@pytest.fixture(scope="module")
def pair(encoder):
    return protositex.train(ROWS, encoder=encoder, steps=200, **PAIR, **FAST)


def test_names_are_made_readable_and_descriptions_are_read_as_written(tmp_path):
    names = ["card_arrival", "CardArrival", "top-up.by_ATM", "___"]
    assert [*map(readable, names)] == ["card arrival", "card arrival", "top up by ATM", "___"]
    (file := tmp_path / "labels.yaml").write_text("no: a  refusal\n007: yes\nlost_card:\n")
    assert read_descriptions(file) == {"no": "a refusal", "007": "yes", "lost_card": ""}
    file.write_text("food: [soup, bread]")
    with pytest.raises(UserError, match=r"labels\.yaml: cannot read the entry 'food'"):
        read_descriptions(file)


def test_tokens_are_joined_into_whole_words_and_windows_lose_none():
    tokens = ["[UNK]", "[CLS]", "[SEP]", "un", "##paid", "has", "##n", "'", "t", "?"]
    inner = Tokenizer(models.WordPiece({token: at for at, token in enumerate(tokens)}))
    inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    inner.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner)
    text = "😀 unpaid hasn't? " * 5
    pieces = cut_texts(Tokeniser(tokenizer, Segmenting("en", "document", 8, 16)), ["", text])
    assert pieces.ids[~np.isin(pieces.ids, (1, 2))].tolist() == [0, 3, 4, 5, 6, 7, 8, 9] * 5
    assert set(pieces.owners) == {1} and pieces.lengths.max() <= 10
    windows = np.split(pieces.words, pieces.lengths.cumsum()[:-1])
    words = [text[a:b] for own in windows for a, b in np.unique(own, axis=0) if a >= 0]
    assert words == ["unpaid", "hasn't"] * 5


def test_the_papers_sampling_gives_each_text_two_n_plus_one_pairs():
    gold = np.eye(12, dtype=bool)[np.arange(24) % 12]
    counts = sampling.paper_pairs(gold, 5, np.random.default_rng(0))
    assert counts.sum() == 24 * 11 and (counts[gold] == 1).all()
    # Each label meets five wrong texts for each of its two, and each text five wrong labels.
    assert (counts * ~gold).sum(0).min() >= 10 and (counts * ~gold > 0).sum(1).min() >= 5


def test_hard_negatives_are_the_most_similar_and_a_step_keeps_its_own_labels():
    generator = np.random.default_rng(0)
    gold = np.eye(1000, dtype=bool)[[999, 3]]
    similar = np.tile(50.0 * np.arange(1000), (2, 1))
    counts = sampling.hard_pairs(gold, similar, 3, generator.gumbel(size=(2, 2, 1000)))
    assert counts.sum(1).tolist() == [5, 5] and counts[0, 996:].all() and counts[1, 997:].all()
    columns = sampling.labels_of_step(gold, generator).tolist()
    assert len(set(columns)) == sampling.MOST_LABELS_IN_A_STEP and {3, 999} <= {*columns}


@pytest.mark.parametrize("family", ["bert", "roberta", "deberta-v2", "deberta"])
def test_scores_and_links_equal_those_of_the_plain_transformer(family, tmp_path):
    relative = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}
    extra = relative if "deberta" in family else {}
    encoder = make_encoder(tmp_path / "encoder", family, initializer_range=0.3, **extra)
    model = protositex.train(ROWS[:40], tmp_path / "run", encoder=encoder, steps=3, **PAIR, **FAST)
    plain = AutoModel.from_pretrained(tmp_path / "run/model/encoder", attn_implementation="eager")

    def read(text, label=None):
        first = model.tokeniser.tokenizer(text)["input_ids"]
        second = model.tokeniser.tokenizer(label)["input_ids"][1:] if label else []
        types = {"token_type_ids": torch.tensor([[0] * len(first) + [1] * len(second)])}
        given = types if plain.config.type_vocab_size > 1 else {}
        output = plain(torch.tensor([first + second]), output_attentions=True, **given)
        states = output.last_hidden_state[0]
        return states[: len(first)], states[len(first) :], torch.cat(output.attentions).mean((0, 1))

    record = model.explain([*TEXTS[:3], SOUP, "bed"])[3]
    logits = []
    for label, wording in WORDS.items():
        text, name, attention = read(SOUP, wording)
        cosine = torch.cosine_similarity(read(SOUP)[0].mean(0), read(wording)[0].mean(0), dim=0)
        match = model.head.match(text[:1], text.mean(0)[None], name.mean(0)[None])[0]
        logits.append(torch.lerp(match, 20 * cosine, model.spec.pair.similarity_share))
        tokens = ["<s>", *SOUP.replace(",", " ,").replace(".", " .").split(), "</s>"]
        expected = {
            (word, other): ((attention[i, j] + attention[j, i]) / 2).item()
            for i, word in enumerate(tokens)
            for j, other in enumerate(wording.split(), len(tokens))
            if word.isalpha()
        }
        for entry in (one for one in record["links"] if one["label"] == label):
            found = {
                (SOUP[x["start"] : x["end"]], wording[x["label_start"] : x["label_end"]]): x[
                    "strength"
                ]
                for x in entry["links"]
            }
            assert found == pytest.approx(expected, abs=1e-5)
            assert entry["magnitude"] == pytest.approx(sum(expected.values()), abs=1e-4)
            assert entry["concentration"] == pytest.approx(max(expected.values()), abs=1e-5)
    assert len(record["links"]) == 2
    expected = torch.stack(logits).softmax(0).tolist()
    assert [*record["scores"].values()] == pytest.approx(expected, abs=1e-4)


def test_it_learns_and_its_links_learn_to_reproduce_its_choices(pair):
    measures = pair.evaluate(HELD_OUT)
    assert measures["overall"]["accuracy"] > 0.9
    assert measures["links"][0]["accuracy"]["magnitude"] > 0.9
    assert [one["scores"] for one in pair.explain(TEXTS)] == [
        one["scores"] for one in pair.predict(TEXTS)
    ]


def test_a_multi_label_model_learns_and_gives_a_new_label_a_threshold(encoder, data, tmp_path):
    model = protositex.train(data, tmp_path, encoder=encoder, steps=150, **PAIR, **FAST)
    measures = model.with_shortlist(2).evaluate(data / "test.jsonl")
    assert measures["overall"]["macro_f1"] > 0.9 and (tmp_path / "report.html").exists()
    both, none = model.explain(["the soup was so cold. the bed was so loud.", "we left early."])
    assert {(one["label"], one["versus"]) for one in both["reproduced"]} == {
        ("food", "staff"),
        ("room", "staff"),
    }
    assert not none["labels"] and not none["reproduced"] and len(none["links"]) == 1
    assert model.with_labels({"lift": ""}).thresholds["lift"] in model.thresholds.values()


@pytest.mark.parametrize("way", ["hard", "paper"])
def test_micro_batches_and_resuming_do_not_change_the_model(encoder, tmp_path, way):
    rows = [*ROWS[:40], {"text": SOUP * 9, "labels": ["food"]}]
    settings = {"encoder": encoder, "steps": 12, "sampling": way, **PAIR, **EXACT}
    protositex.train(rows, tmp_path / "whole", **settings)
    settings |= {"accumulation": 3, "activation_checkpointing": True}
    with pytest.raises(Interruption):
        protositex.train(rows, tmp_path / "parts", report=interrupt_at(9), **settings)
    protositex.train(rows, tmp_path / "parts", **settings)
    weights = [model_weights(tmp_path / name) for name in ("whole", "parts")]
    # A softmax ignores these biases, so only rounding moves them.
    idle = ("key.bias", "matcher.3.bias") if way == "hard" else "key.bias"
    weights = [{k: v for k, v in own.items() if not k.endswith(idle)} for own in weights]
    assert largest_difference(*weights) < 1e-5


def test_a_shortlist_scores_its_labels_as_all_pairs_do_and_the_rest_as_zero(pair):
    model = pair.with_labels({"lift": "", "sauna": "hot sauna"})
    for short, full in zip(*(model.with_shortlist(n).predict(TEXTS) for n in (2, 0)), strict=True):
        kept = {label: full["scores"][label] for label, score in short["scores"].items() if score}
        assert len(kept) == 2 and all(full["scores"].values())
        for label, score in kept.items():
            assert short["scores"][label] == pytest.approx(score / sum(kept.values()), abs=1e-5)


def test_an_unseen_label_is_scored_by_its_words_and_survives_saving(pair, tmp_path):
    swapped = pair.with_labels({"food": "garage", "meals": WORDS["food"]})
    protositex.save(swapped, tmp_path / "model")
    assert protositex.load(tmp_path / "model").predict(SOUP)[0]["labels"] == ["meals"]
    assert pair.predict(SOUP)[0]["labels"] == ["food"] and "meals" not in pair.labels


def test_the_rival_is_the_runner_up_unless_another_is_named(pair):
    scores = pair.predict(SOUP)[0]["scores"]
    best, second, last = sorted(scores, key=scores.get, reverse=True)
    for versus, rival in ((None, second), (best, second), (last, last)):
        (record,) = pair.with_shortlist(2).explain(SOUP, versus=versus)
        ours, theirs = record["links"]
        assert (ours["label"], theirs["label"]) == (best, rival)
        assert theirs["shortlisted"] == (record["scores"][rival] > 0) and theirs["links"]
        won = {rule: ours[rule] > theirs[rule] for rule in ("magnitude", "concentration")}
        assert record["reproduced"] == [{"label": best, "versus": rival, **won}]


def test_blank_and_long_texts_are_explained(pair):
    long = "we left early. " * 40 + "the soup was so cold."
    blank, record = pair.explain([" ", long])
    assert not (blank["labels"] or blank["links"] or any(blank["scores"].values()))
    assert pair.explain("")[0]["links"] == []
    links = record["links"][0]["links"]
    assert all(long[link["start"] : link["end"]].isalpha() for link in links)
    assert links == sorted(links, key=lambda link: -link["strength"])
    assert max(link["start"] for link in links) > len(long) / 2


def test_reproduction_equals_asking_explain_about_every_rival(tmp_path):
    # Hardly trained, with sharp attention and wordings of one length, its links often mislead.
    encoder = make_encoder(tmp_path, "bert", initializer_range=0.3)
    model = protositex.train(ROWS, encoder=encoder, steps=2, **PAIR)
    model = model.with_labels({"food": "soup too", "staff": "kind waiter", "lift": "full lift"})
    entries = model.evaluate(HELD_OUT)["links"]
    found = {(x["rivals"], x["texts"]): x for x in entries if not x["special_tokens"]}
    asked = {label: model.explain(TEXTS, versus=label) for label in model.labels}
    questions = {key: [] for key in found}
    for at, (row, record) in enumerate(zip(HELD_OUT, model.explain(TEXTS), strict=True)):
        each = {x: own[at]["reproduced"] for x, own in asked.items() if [x] != record["labels"]}
        wrong = record["labels"] != row["labels"]
        for texts in ["all", "errors"] if wrong else ["all"]:
            questions["each", texts] += each.values()
            questions["all", texts].append([one for (one,) in each.values()])
            questions["runner_up", texts].append(record["reproduced"])
        if wrong:
            questions["one", "errors"].append(each[row["labels"][0]])
    del questions["one", "all"]
    for key, own in questions.items():
        won = Counter(
            tuple(all(x[r] for x in one) for r in ("magnitude", "concentration")) for one in own
        )
        counts = {
            "magnitude": won[True, True] + won[True, False],
            "concentration": won[True, True] + won[False, True],
            "either": len(own) - won[False, False],
            "both": won[True, True],
        }
        assert found[key]["accuracy"] == {rule: count / len(own) for rule, count in counts.items()}
        assert found[key]["by_k"]["concentration"]["accuracy"][0] == counts["concentration"] / len(
            own
        )
        assert found[key]["by_confidence"]["questions"][0] == len(own)
    assert [*found["one", "all"]["chance"].values()] == [0.5, 0.5, 0.75, 0.25]
    assert [*found["all", "all"]["chance"].values()] == [1 / 4, 1 / 4, 7 / 16, 1 / 16]
    assert 0 < found["each", "all"]["accuracy"]["magnitude"] < 1
    assert [x["accuracy"] for x in entries if x["special_tokens"]] != [
        x["accuracy"] for x in found.values()
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_recomputed_layers_do_not_keep_their_attention(pair, monkeypatch, dtype):
    encoder, plain = copy.deepcopy(pair.encoder).to(dtype), attention._attention_weights
    made, alive = [], []

    def spied(*arguments):
        alive.append(sum(not one.expired() for one in made))
        weights = plain(*arguments)
        made.append(StorageWeakRef(weights.untyped_storage()))
        return weights

    monkeypatch.setattr(attention, "_attention_weights", spied)
    encoder.train().recompute_activations()
    first = np.zeros(1, int)
    rows = join(cut_texts(pair.tokeniser, [SOUP]), pair.scorer.labels, first, first)
    encoder(rows)[:, -1].sum().backward()
    assert alive == [0] * 2 * encoder.transformer.config.num_hidden_layers


def test_a_run_can_start_from_a_pair_model_and_keeps_its_descriptions(pair, tmp_path):
    protositex.save(pair, tmp_path / "model")
    model = protositex.train(ROWS, start_from=tmp_path / "model", steps=1, precision="fp32")
    assert model.spec == pair.spec and model.evaluate(HELD_OUT)["overall"]["accuracy"] > 0.9


def test_a_run_takes_the_models_own_wordings_for_the_labels_that_it_has(pair, tmp_path):
    protositex.save(pair.with_labels({"food": "soup"}).with_shortlist(0), tmp_path / "model")
    rows = [row for row in ROWS if row["labels"] != ["staff"]]
    settings = {"start_from": tmp_path / "model", "steps": 1, "precision": "fp32"}
    described = {"food": "", "room": "bed"}
    options = protositex.train(rows, descriptions=described, **settings).spec.pair
    assert options.wordings == ["soup", "bed"] and options.shortlist == 0


def test_a_known_label_is_not_added_again_and_a_near_one_is_pointed_out(pair, caplog):
    assert pair.with_labels({"Food ": ""}).spec == pair.spec and not caplog.text
    assert pair.with_labels({"fod": "garage"}).labels == [*pair.labels, "fod"]
    assert "'fod' as a new label, beside the model's 'food'" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"descriptions": None}, "reads the labels 'food' and 'room' as the same words"),
        ({"descriptions": WORDS | {"fod": "soup"}}, "'fod' has a description.*'food'"),
        ({"descriptions": WORDS | {"food": "soup " * 30}}, "'food' must take from 1 to 21 tokens"),
        ({"objective": "sufficiency"}, "a pair model has no sufficiency"),
    ],
)
def test_what_cannot_work_is_refused_before_training(encoder, settings, message):
    with pytest.raises(UserError, match=message):
        protositex.train(ROWS, encoder=encoder, report=pytest.fail, **PAIR | settings)
