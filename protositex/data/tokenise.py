"""Turns documents into examples: clauses with their tokens, grouped into contexts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from transformers import PreTrainedTokenizerBase

from protositex.data.documents import Document
from protositex.data.segment import Clause, halve, split_clauses

Context = Literal["clause", "sentence", "document"]
TokenisedClause = tuple[Clause, list[int]]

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
        clauses = [split_clauses(document.text, self.settings.language) for document in documents]
        tokens = iter(
            self._encode(
                [
                    document.text[clause.start : clause.end]
                    for document, own in zip(documents, clauses, strict=True)
                    for clause in own
                ]
            )
        )
        return [
            self._example(
                document,
                [
                    piece
                    for clause in own
                    for piece in self._fitted(document.text, clause, next(tokens))
                ],
            )
            for document, own in zip(documents, clauses, strict=True)
        ]

    def _encode(self, texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        # The leading space gives a clause the same tokens wherever it stands.
        encoded = self.tokenizer(
            [" " + text for text in texts],
            add_special_tokens=False,
            split_special_tokens=True,
            truncation=False,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
        # A tokenizer may drop every character, and a clause's vector needs a token.
        return [ids or [self.tokenizer.unk_token_id or 0] for ids in encoded["input_ids"]]

    def _fitted(self, text: str, clause: Clause, tokens: list[int]) -> Iterator[TokenisedClause]:
        if len(tokens) <= self.clause_room or clause.end - clause.start == 1:
            yield clause, tokens
            return
        halves = halve(text, clause)
        encoded = self._encode([text[half.start : half.end] for half in halves])
        for half, half_tokens in zip(halves, encoded, strict=True):
            yield from self._fitted(text, half, half_tokens)

    def _contexts(self, clauses: list[TokenisedClause]) -> list[list[TokenisedClause]]:
        """Groups clauses into what the encoder reads at once, cutting between sentences."""
        if self.settings.context == "clause":
            return [[clause] for clause in clauses]
        contexts: list[list[TokenisedClause]] = []
        room = 0
        for _, group in groupby(clauses, key=lambda pair: pair[0].sentence):
            sentence = list(group)
            size = sum(len(tokens) for _, tokens in sentence)
            if self.settings.context == "sentence" or size > room:
                room = 0
            for clause, tokens in sentence:
                if len(tokens) > room:
                    contexts.append([])
                    room = self.window_room
                contexts[-1].append((clause, tokens))
                room -= len(tokens)
        return contexts

    def _example(self, document: Document, clauses: list[TokenisedClause]) -> Example:
        example = Example(
            str(document.id), document.text, list(document.labels), bool(document.spans)
        )
        for context in self._contexts(clauses):
            ids = [
                *self.prefix,
                *(token for _, tokens in context for token in tokens),
                *self.suffix,
            ]
            if self.settings.whole_windows:
                index = len(example.starts)
                _add_clause(
                    example, document, Clause(context[0][0].start, context[-1][0].end, index)
                )
                owners = [index]
            else:
                owners = [NO_CLAUSE] * len(self.prefix)
                for clause, tokens in context:
                    owners += [len(example.starts)] * len(tokens)
                    _add_clause(example, document, clause)
            example.token_ids += ids
            example.token_clauses += owners + [NO_CLAUSE] * (len(ids) - len(owners))
            example.context_lengths.append(len(ids))
        return example


def _add_clause(example: Example, document: Document, clause: Clause) -> None:
    example.starts.append(clause.start)
    example.ends.append(clause.end)
    example.sentences.append(clause.sentence)
    spans = [span for span in document.spans if span.start < clause.end and clause.start < span.end]
    example.clause_labels.append(sorted({label for span in spans for label in span.labels}))


def _special_tokens(tokenizer: PreTrainedTokenizerBase) -> tuple[list[int], list[int]]:
    """The tokens that the encoder expects before and after a text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    ids, special = encoded["input_ids"], encoded["special_tokens_mask"]
    return ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]
