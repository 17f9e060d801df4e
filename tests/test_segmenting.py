from itertools import pairwise

import pytest
import regex
import sentencex
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import make_rows, make_tokenizer

from protositex import Document, Span, read_documents
from protositex.data import segment
from protositex.data.corpus import Corpus, write_corpus
from protositex.data.segment import Clause, halve, has_content, split_clauses, split_texts
from protositex.data.tokenise import NO_CLAUSE, Segmenting, Tokeniser, plain_tokens

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)
AWKWARD = st.lists(
    st.sampled_from([*"Ab é.,;!?\n\r\u00a0\u200b[])”\"'1。，🙂ß中กๆ", " ", ". ", "bed", "Soup"]),
    max_size=40,
).map("".join)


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
        ["هل سنعود؟", "لا أظن ذلك؛", "السعر مرتفع."],
        ["ห้องสะอาดมาก", "แต่อาหารเย็น"],
        ["ห้องสะอาดมาก ๆ", "ราคา 500 บาท"],
    ],
)
def test_clauses_end_at_commas_semicolons_and_sentence_ends(clauses):
    assert pieces(" ".join(clauses)) == clauses


def test_a_line_break_ends_a_clause():
    assert pieces("Good bed\r\nbad soup") == ["Good bed", "bad soup"]


def test_a_repeated_phrase_keeps_each_of_its_places():
    assert split_clauses("Too loud. Nice bed. Too loud.") == [(0, 9, 0), (10, 19, 1), (20, 29, 2)]


@SEEDED
@given(st.text() | AWKWARD)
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


def without_scraps(text, cuts, fewest):
    kept, letters = [cuts[0]], 0
    for start, end in pairwise(cuts):
        kinds = r"[\p{L}\p{N}]", r"[\p{Han}\p{Hangul}]"
        count = sum(len(regex.findall(kind, text[start:end])) for kind in kinds)
        if not count and not letters and len(kept) > 1:
            kept[-1] = end
        elif (letters := letters + count) >= fewest:
            kept.append(end)
            letters = 0
    return pairwise([*(kept[:-1] or kept), cuts[-1]])


def plain_clauses(text):
    """The rules of the stored models, on one short text, a sentence and a piece at a time."""
    safe = regex.sub(r"[^\S\n]", " ", text).replace("[", "(").replace("]", ")")
    safe = regex.sub(r"(?<=[.!?] +)\p{Ll}", lambda match: match[0].upper()[0], safe)
    starts = {entry["start_index"] for entry in sentencex.get_sentence_boundaries("en", safe)}
    ends = regex.compile(
        r"(?:[;，]|(?<!\d),|,(?!\d))[\p{Pe}\p{Pf}]*|[\n\r]|(?<=\p{Thai}) (?=\p{Thai})"
    )
    sentences = without_scraps(text, sorted({0, *starts, len(text)}), 1)
    for number, (first, last) in enumerate(sentences if has_content(text) else []):
        cuts = [first, *(match.end() for match in ends.finditer(text, first, last)), last]
        for start, end in without_scraps(text, cuts, 4):
            piece = text[start:end]
            yield end - len(piece.lstrip()), start + len(piece.rstrip()), number


@SEEDED
@given(st.lists(AWKWARD, max_size=5))
@example(["cost 1", "1,2 beds,", ") so.", "nice", "", "ห้องสะอาด ๆ ดีมากเลย"])
def test_texts_cut_together_get_the_clauses_of_the_plain_rules(texts):
    assert split_texts(texts, "en", whole_marks=False) == [list(plain_clauses(t)) for t in texts]


def test_halving_leaves_a_vowel_and_a_tone_on_their_letter():
    text = "กินที่นี่ดี"
    whole = Clause(0, len(text), 0)
    assert [text[start:end] for start, end, _ in halve(text, whole)] == ["กินที่", "นี่ดี"]
    assert halve(text, whole, whole_marks=False)[0].end == len(text) // 2


def test_tokens_are_those_of_the_tokenizers_own_call_whatever_it_was_last_asked():
    tokenizer, texts = make_tokenizer(), [" the soup was cold", " a </s> bed", " x"]
    expected = tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    tokenizer(texts, truncation=True, max_length=3, padding=True)
    assert plain_tokens(tokenizer, texts) == expected


def test_a_corpus_gives_back_the_examples_that_were_written(tmp_path, monkeypatch):
    monkeypatch.setattr("protositex.data.corpus.TOKENS_AT_ONCE", 100)
    documents = [*read_documents(make_rows(40, 0)), Document("blank", " ")]
    tokeniser = Tokeniser(make_tokenizer(), Segmenting("en", "sentence", 16, 32))
    write_corpus(tmp_path / "corpus", documents, tokeniser)
    corpus, examples, order = Corpus(tmp_path / "corpus"), tokeniser(documents), [40, 7, 0, 39, 7]
    assert corpus.take(order) == [examples[at] for at in order] and corpus.take([]) == []
    assert corpus.token_counts.tolist() == [len(example.token_ids) for example in examples]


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


@pytest.mark.parametrize("piece", ["房间很好。", "no end in sight ", "Rooms...[12 34 ", "Fine. "])
def test_the_splitter_reads_a_long_text_in_bounded_blocks_and_at_most_twice(piece, monkeypatch):
    sizes, split = [], segment.sentencex.get_sentence_boundaries

    def counted(language, block):
        sizes.append(len(block))
        return split(language, block)

    monkeypatch.setattr(segment.sentencex, "get_sentence_boundaries", counted)
    text = piece * (50_000 // len(piece))
    segment.split_clauses(text)
    assert max(sizes) <= segment.BLOCK and len(text) <= sum(sizes) <= 2 * len(text)
