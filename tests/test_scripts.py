"""Prototype names, stock phrases and the tokenizer's fit, in scripts other than Latin."""

import pytest
from support import FAST, WORDS, make_rows, make_tokenizer
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

import protositex
from protositex import Document
from protositex.data.tokenizer_fit import MULTILINGUAL, judge_fit
from protositex.explain.names import distinctive_names
from protositex.reports.phrases import stock_phrase
from protositex.reports.survey import Decision

CHINESE = "早餐很好吃，但是房间太小了。"
THAI = "ห้องสะอาดมาก แต่อาหารไม่อร่อย"
ARABIC = "الغرفة نظيفة جدا، لكن الطعام بارد."
ENGLISH = "the people in this house were always very kind, but the soup was cold. 1,200 🙂"


def copies(text, count=30):
    return [Document(number, text) for number in range(count)]


def byte_tokenizer(texts):
    """Knows the words of `texts`, and spells out all others."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.mark.parametrize(
    ("clauses", "words"),
    [
        (["但是早餐太冷了", "早餐的咖啡非常淡"], {"早餐", "咖啡"}),
        (["อาหารอร่อยมาก", "แต่อาหารแพงมาก"], {"อาหาร", "อร่อย", "แพง"}),
        (["لكن الطعام كان باردا", "الطعام في المطعم"], {"الطعام", "باردا", "المطعم"}),
        (["कमरा साफ़", "कमरा बड़ा"], {"कमरा", "साफ़", "बड़ा"}),
    ],
)
def test_a_prototype_is_named_by_whole_words_that_mean_something(clauses, words):
    name, _ = distinctive_names([clauses, ["the bed was soft"]])
    assert words <= set(name.split(", "))


def test_a_stock_phrase_is_found_in_whole_words_without_spaces():
    phrase = "อาหารเช้าไม่อร่อย"
    texts = [f"{opening}{number} {phrase}" for number, opening in enumerate(["ห้อง", "ราคา"] * 5)]
    found = stock_phrase([Decision(Document(0, t), "food", 0, len(t), None, None) for t in texts])
    assert found.document.text[found.start : found.end] == phrase


@pytest.mark.parametrize("text", [CHINESE, THAI, ARABIC])
def test_a_tokenizer_that_spells_a_script_out_is_reported(caplog, text):
    assert judge_fit(byte_tokenizer([ENGLISH]), copies(ENGLISH))
    assert judge_fit(byte_tokenizer([ENGLISH, text]), copies(text))
    # One that knows no word of any language is a character model.
    assert judge_fit(byte_tokenizer([]), copies(text))
    assert not judge_fit(byte_tokenizer([ENGLISH]), copies(text, 1))
    assert judge_fit(make_tokenizer(), copies(" ".join(WORDS)))
    assert not caplog.text
    judge_fit(byte_tokenizer([ENGLISH]), copies(text))
    assert "letter by letter" in caplog.text and MULTILINGUAL in caplog.text


def test_training_and_prediction_each_say_once_that_the_words_are_unknown(caplog, encoder):
    rows = make_rows(40, 0, single_label=True)
    rows = [{"text": f"{THAI} {row['id']}", "labels": row["labels"]} for row in rows]
    model = protositex.train(rows, encoder=encoder, steps=2, **FAST)
    assert caplog.text.count("are unknown to it") == 1
    model.predict([THAI] * 30)
    model.predict([THAI] * 30)
    assert caplog.text.count("are unknown to it") == 2
