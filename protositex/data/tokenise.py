"""Turns documents into examples: clauses with their tokens, grouped into contexts."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal

from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from protositex.data.documents import Document
from protositex.data.segment import Clause, halve, split_texts

Context = Literal["clause", "sentence", "document"]
Tokens = list[int]

NO_CLAUSE = -1


@dataclass(frozen=True)
class Segmenting:
    """How texts are cut and read. A model keeps these, so that it predicts as it was trained."""

    language: str
    context: Context
    clause_tokens: int
    window_tokens: int
    whole_windows: bool = False
    """Each window counts as one clause, whose vector is that of its first token."""
    whole_marks: bool = False
    """No cut parts a vowel sign, an accent or a Thai repetition sign from what it follows."""


@dataclass(slots=True)
class Example:
    """A document as the encoder reads it."""

    id: str
    text: str
    labels: list[str]
    has_spans: bool
    # One entry per clause.
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    sentences: list[int] = field(default_factory=list)
    clause_labels: list[list[str]] = field(default_factory=list)
    # One entry per token: its id, and the clause whose vector it is part of.
    token_ids: list[int] = field(default_factory=list)
    token_clauses: list[int] = field(default_factory=list)
    context_lengths: list[int] = field(default_factory=list)


class Tokeniser:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: Segmenting) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self.prefix, self.suffix = _special_tokens(tokenizer)
        self.window_room = settings.window_tokens - len(self.prefix) - len(self.suffix)
        self.clause_room = min(settings.clause_tokens, self.window_room)

    def __call__(self, documents: Sequence[Document]) -> list[Example]:
        texts = [document.text for document in documents]
        clauses = split_texts(texts, self.settings.language, self.settings.whole_marks)
        tokens = self._encode(zip(texts, clauses, strict=True))
        examples = []
        first = 0
        for document, own in zip(documents, clauses, strict=True):
            own_tokens = tokens[first : first + len(own)]
            first += len(own)
            if own and max(map(len, own_tokens)) > self.clause_room:
                own, own_tokens = self._fitted(document.text, own, own_tokens)
            examples.append(self._example(document, own, own_tokens))
        return examples

    def _encode(self, texts: Iterable[tuple[str, list[Clause]]]) -> list[Tokens]:
        """The tokens of each clause of each text."""
        # The leading space gives a clause the same tokens wherever it stands.
        pieces = [" " + text[start:end] for text, clauses in texts for start, end, _ in clauses]
        # A tokenizer may drop every character, and a clause's vector needs a token.
        unknown = [self.tokenizer.unk_token_id or 0]
        return [ids or unknown for ids in plain_tokens(self.tokenizer, pieces)]

    def _fitted(
        self, text: str, clauses: list[Clause], tokens: list[Tokens]
    ) -> tuple[list[Clause], list[Tokens]]:
        """Halves the clauses that have too many tokens, until none has."""
        fitted: dict[Clause, Tokens] = {}
        while clauses:
            halves = []
            for clause, own in zip(clauses, tokens, strict=True):
                if len(own) <= self.clause_room or clause.end - clause.start == 1:
                    fitted[clause] = own
                else:
                    halves += halve(text, clause, self.settings.whole_marks)
            clauses, tokens = halves, self._encode([(text, halves)])
        in_order = sorted(fitted)
        return in_order, [fitted[clause] for clause in in_order]

    def _contexts(self, sentences: list[int], sizes: list[int]) -> list[int]:
        """The first clause of each run that the encoder reads at once, cut between sentences."""
        if self.settings.context == "clause":
            return list(range(len(sizes)))
        firsts = []
        room, current = 0, -1
        for number, sentence in enumerate(sentences):
            if sentence != current:
                current = sentence
                if self.settings.context == "sentence" or room < sum(
                    sizes[number : bisect_right(sentences, sentence)]
                ):
                    room = 0
            if sizes[number] > room:
                firsts.append(number)
                room = self.window_room
            room -= sizes[number]
        return firsts

    def _example(self, document: Document, clauses: list[Clause], tokens: list[Tokens]) -> Example:
        about = str(document.id), document.text, list(document.labels), bool(document.spans)
        if not clauses:
            return Example(*about)
        starts, ends, sentences = map(list, zip(*clauses, strict=True))
        sizes = list(map(len, tokens))
        contexts = list(pairwise([*self._contexts(sentences, sizes), len(clauses)]))
        before, after = [NO_CLAUSE] * len(self.prefix), [NO_CLAUSE] * len(self.suffix)
        ids: Tokens = []
        owners: list[int] = []
        lengths = []
        for first, last in contexts:
            offset = len(ids)
            ids += self.prefix
            owners += before
            for number in range(first, last):
                ids += tokens[number]
                owners += [number] * sizes[number]
            ids += self.suffix
            owners += after
            lengths.append(len(ids) - offset)
        if self.settings.whole_windows:
            starts = [starts[first] for first, _ in contexts]
            ends = [ends[last - 1] for _, last in contexts]
            sentences = list(range(len(contexts)))
            owners = [NO_CLAUSE] * len(ids)
            for window, offset in enumerate(accumulate(lengths[:-1], initial=0)):
                owners[offset] = window
        labels = _clause_labels(document, starts, ends)
        return Example(*about, starts, ends, sentences, labels, ids, owners, lengths)


def plain_tokens(tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> list[Tokens]:
    """With no special token added, and none read from the text."""
    if not texts:
        return []
    if not isinstance(tokenizer, PreTrainedTokenizerFast):
        encoded = tokenizer(
            texts, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        return list(encoded["input_ids"])
    # The wrapper's work on each text, in one thread, takes longer than the tokenising on many.
    backend = tokenizer.backend_tokenizer
    if backend.truncation or backend.padding or not backend.encode_special_tokens:
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
    return [encoded.ids for encoded in backend.encode_batch_fast(texts, add_special_tokens=False)]


def _clause_labels(document: Document, starts: list[int], ends: list[int]) -> list[list[str]]:
    """For each clause, the labels of the spans that overlap it."""
    labels: list[list[str]] = [[] for _ in starts]
    for span in document.spans:
        for number in range(bisect_right(ends, span.start), bisect_left(starts, span.end)):
            labels[number] = sorted({*labels[number], *span.labels})
    return labels


def _special_tokens(tokenizer: PreTrainedTokenizerBase) -> tuple[list[int], list[int]]:
    """The tokens that the encoder expects before and after a text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    ids, special = encoded["input_ids"], encoded["special_tokens_mask"]
    return ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]
