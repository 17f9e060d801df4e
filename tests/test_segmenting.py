import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import make_tokenizer

from protositex import Document, Span
from protositex.data.segment import has_content, split_clauses
from protositex.data.tokenise import NO_CLAUSE, Segmenting, Tokeniser


def pieces(text):
    return [text[clause.start : clause.end] for clause in split_clauses(text)]


def tokenised(text, context="sentence", spans=(), **more):
    tokeniser = Tokeniser(make_tokenizer(), Segmenting("en", context, 16, 32, **more))
    return tokeniser([Document(1, text, spans=spans)])[0]


@pytest.mark.parametrize(
    "clauses",
    [
        ["Kind staff,", "but the soup was cold."],
        ["Oh, it cost 1,200 euros;", "never again."],
        ["the bed was soft.", "the soup was cold."],
        ["It is near St. Kilda beach."],
        ["Lovely room!", "Awful soup. :)"],
        ["房间很干净，", "但是早餐很差。", "不会再来。"],
        ["الغرفة نظيفة،", "لكن الطعام بارد"],
        ["ห้องสะอาดมาก", "แต่อาหารเย็น"],
    ],
)
def test_clauses_end_at_commas_semicolons_and_sentence_ends(clauses):
    assert pieces(" ".join(clauses)) == clauses


def test_a_line_break_ends_a_clause():
    assert pieces("Good bed\r\nbad soup") == ["Good bed", "bad soup"]


def test_a_repeated_phrase_keeps_each_of_its_places():
    assert split_clauses("Too loud. Nice bed. Too loud.") == [(0, 9, 0), (10, 19, 1), (20, 29, 2)]


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.text() | st.text("Ab é.,;!?\n\u00a0\u200b[]\"'1。，🙂ß"))
@example("We took plan B\u00a0. It was fine.")
@example("Lovely stay .. would we return ?? maybe")
@example("Rooms...[" + "12 " * 40 + "…]")
@example("房间很干净。" * 2000)
@example("x" * 9000 + ". Then more.")
def test_each_visible_character_is_in_exactly_one_clause(text):
    clauses = split_clauses(text)
    assert bool(clauses) == has_content(text)
    if clauses:
        assert "".join("".join(pieces(text)).split()) == "".join(text.split())
        assert all(clause.start < clause.end for clause in clauses)
        sentences = [clause.sentence for clause in clauses]
        assert sorted(set(sentences)) == list(range(sentences[-1] + 1))


@pytest.mark.parametrize("context", ["clause", "sentence", "document"])
@pytest.mark.parametrize("filler", ["We left early. " * 300, "very " * 2000])
def test_nothing_is_truncated(context, filler):
    text = filler + "the soup was cold."
    found = tokenised(text, context)
    own = [
        i
        for i, owner in zip(found.token_ids, found.token_clauses, strict=True)
        if owner != NO_CLAUSE
    ]
    assert own == make_tokenizer()(text, add_special_tokens=False)["input_ids"]
    assert max(found.context_lengths) <= 32
    assert max(found.token_clauses.count(clause) for clause in range(len(found.starts))) <= 16
    assert found.ends[-1] == len(text)


@pytest.mark.parametrize(
    ("context", "lengths"), [("clause", [5, 5, 6]), ("sentence", [8, 6]), ("document", [12])]
)
def test_the_context_decides_what_is_read_together(context, lengths):
    assert tokenised("Nice bed, cold soup. We left early.", context).context_lengths == lengths


def test_the_baseline_reads_the_first_token_of_each_window():
    found = tokenised("We left early. " * 10, "document", whole_windows=True)
    assert found.context_lengths == [30, 14]
    assert [at for at, owner in enumerate(found.token_clauses) if owner != NO_CLAUSE] == [0, 30]


def test_a_clause_takes_the_labels_of_the_spans_that_overlap_it():
    spans = (Span(5, 14, ("a",)), Span(10, 20, ("b",)))
    found = tokenised("Nice bed, cold soup. We left.", spans=spans)
    assert found.clause_labels == [["a"], ["a", "b"], []]


def test_special_tokens_in_a_text_stay_text():
    assert tokenised("the </s> bed <pad>").token_ids[1:-1].count(2) == 0
