"""Packs examples into one row of tokens, and shares examples out by their tokens."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor

from protositex.data.tokenise import NO_CLAUSE, Example
from protositex.devices import to_device


@dataclass(frozen=True)
class PackedTokens:
    """The contexts of some examples end to end, shortest first, with no padding."""

    ids: Tensor
    positions: Tensor
    """Each token's place in its own context."""
    lengths: list[int]
    clause_of_token: Tensor
    """Tokens that belong to no clause point one past the last clause."""
    clause_count: int


@dataclass(frozen=True)
class Layout:
    """Which sentence and which document each clause of a batch belongs to."""

    sentence_of_clause: Tensor
    document_of_clause: Tensor
    document_of_sentence: Tensor
    clauses_in_document: Tensor

    @property
    def document_count(self) -> int:
        return len(self.clauses_in_document)


@dataclass(frozen=True)
class Targets:
    """Gold labels as 0/1 matrices, with a column per label."""

    documents: Tensor
    clauses: Tensor
    has_spans: Tensor
    """By document."""
    located: Tensor
    """By document and label: whether some span says where the label is."""


def pack_tokens(examples: Sequence[Example], device: torch.device) -> PackedTokens:
    rows, lengths, clause_count = _pack(examples)
    return _packed(rows, lengths, clause_count, device)


def pack_in_parts(
    examples: Sequence[Example], device: torch.device, budget: int
) -> list[tuple[Tensor | slice, PackedTokens]]:
    """Parts of at most `budget` tokens, each after the numbers of the clauses in it."""
    rows, lengths, clause_count = _pack(examples)
    if rows.shape[1] <= budget:
        return [(slice(None), _packed(rows, lengths, clause_count, device))]
    parts: list[tuple[Tensor | slice, PackedTokens]] = []
    offsets = [0, *accumulate(lengths)]
    for run in within_budget(lengths, budget):
        own = rows[:, offsets[run.start] : offsets[run.stop]].copy()
        numbers, own[2] = np.unique(own[2], return_inverse=True)
        clauses = numbers[numbers < clause_count]
        parts.append((to_device(clauses, device), _packed(own, lengths[run], len(clauses), device)))
    return parts


def _packed(
    rows: np.ndarray, lengths: list[int], clause_count: int, device: torch.device
) -> PackedTokens:
    ids, positions, owners = to_device(rows, device)
    return PackedTokens(ids, positions, lengths, owners, clause_count)


def _pack(examples: Sequence[Example]) -> tuple[np.ndarray, list[int], int]:
    """Each token's id, position and clause; the contexts' lengths; and the number of clauses."""
    clause_counts = np.array([len(example.starts) for example in examples], np.int64)
    clause_count = int(clause_counts.sum())
    if not clause_count:
        # A worker with nothing to read must still run the encoder in step with the others.
        return np.zeros((3, 1), np.int64), [1], 0
    ids = _joined(example.token_ids for example in examples)
    owners = _joined(example.token_clauses for example in examples)
    lengths = _joined(example.context_lengths for example in examples)
    first_clause = np.repeat(_starts(clause_counts), [len(e.token_ids) for e in examples])
    owners = np.where(owners == NO_CLAUSE, clause_count, owners + first_clause)

    by_length = np.argsort(lengths, kind="stable")
    ordered = lengths[by_length]
    positions = np.arange(len(ids)) - np.repeat(_starts(ordered), ordered)
    source = positions + np.repeat(_starts(lengths)[by_length], ordered)
    return np.stack([ids[source], positions, owners[source]]), ordered.tolist(), clause_count


def _joined(lists: Iterable[list[int]]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(lists), np.int64)


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.asarray(np.cumsum(sizes) - sizes)


def lay_out(examples: Sequence[Example], device: torch.device) -> Layout:
    clause_counts = np.array([len(example.sentences) for example in examples], np.int64)
    sentence_counts = np.array([len(set(example.sentences)) for example in examples], np.int64)
    documents = np.arange(len(examples))
    first_sentence = np.repeat(_starts(sentence_counts), clause_counts)
    parts = [
        _joined(example.sentences for example in examples) + first_sentence,
        np.repeat(documents, clause_counts),
        np.repeat(documents, sentence_counts),
        clause_counts,
    ]
    return Layout(*to_device(np.concatenate(parts), device).split([len(part) for part in parts]))


def label_matrix(rows: Sequence[Sequence[str]], labels: Sequence[str]) -> np.ndarray:
    """Marks the labels of each row. A name that is not among `labels` has no column."""
    column_of = {label: column for column, label in enumerate(labels)}
    matrix = np.zeros((len(rows), len(labels)), bool)
    marked = [
        row * len(labels) + column_of[name]
        for row, names in enumerate(rows)
        for name in names
        if name in column_of
    ]
    matrix.put(marked, True)
    return matrix


def build_targets(
    examples: Sequence[Example], labels: Sequence[str], device: torch.device
) -> Targets:
    def matrix(rows: Sequence[Sequence[str]]) -> Tensor:
        return to_device(label_matrix(rows, labels), device)

    return Targets(
        documents=matrix([example.labels for example in examples]).float(),
        clauses=matrix([own for example in examples for own in example.clause_labels]).float(),
        has_spans=to_device(np.array([example.has_spans for example in examples], bool), device),
        located=matrix([list(chain.from_iterable(e.clause_labels)) for e in examples]),
    )


def deal(token_counts: Sequence[int], hands: int) -> list[list[int]]:
    """Shares positions among `hands` so that each gets about the same number of tokens."""
    dealt: list[list[int]] = [[] for _ in range(hands)]
    loads = [(0, hand) for hand in range(hands)]
    for position in sorted(range(len(token_counts)), key=lambda at: -token_counts[at]):
        load, hand = loads[0]
        dealt[hand].append(position)
        heapq.heapreplace(loads, (load + token_counts[position], hand))
    return [sorted(hand) for hand in dealt]


def within_budget(sizes: Sequence[int], budget: int) -> Iterator[slice]:
    """Cuts a sequence into runs whose sizes sum to at most `budget`, or of one item."""
    start, total = 0, 0
    for position, size in enumerate(sizes):
        if total + size > budget and position > start:
            yield slice(start, position)
            start, total = position, 0
        total += size
    if sizes:
        yield slice(start, len(sizes))
