"""Packs examples into one row of tokens, and shares examples out by their tokens."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor

from protositex.data.tokenise import NO_CLAUSE, Example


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

    def split(self, budget: int) -> Iterator[tuple[Tensor, "PackedTokens"]]:
        """Parts of at most `budget` tokens, each after the numbers of the clauses in it."""
        offsets = [0, *accumulate(self.lengths)]
        for run in within_budget(self.lengths, budget):
            own = slice(offsets[run.start], offsets[run.stop])
            numbers, renumbered = self.clause_of_token[own].unique(return_inverse=True)
            clauses = numbers[numbers < self.clause_count]
            lengths = self.lengths[run]
            part = PackedTokens(
                self.ids[own], self.positions[own], lengths, renumbered, len(clauses)
            )
            yield clauses, part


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
    ids = np.fromiter(chain.from_iterable(e.token_ids for e in examples), np.int64)
    owners = np.fromiter(chain.from_iterable(e.token_clauses for e in examples), np.int64)
    lengths = np.fromiter(chain.from_iterable(e.context_lengths for e in examples), np.int64)
    clause_counts = np.array([len(example.starts) for example in examples], np.int64)
    clause_count = int(clause_counts.sum())
    if not clause_count:
        # A worker with nothing to read must still run the encoder in step with the others.
        zero = torch.zeros(1, dtype=torch.long, device=device)
        return PackedTokens(zero, zero, [1], zero, 0)
    first_clause = np.repeat(_starts(clause_counts), [len(e.token_ids) for e in examples])
    owners = np.where(owners == NO_CLAUSE, clause_count, owners + first_clause)

    by_length = np.argsort(lengths, kind="stable")
    ordered = lengths[by_length]
    positions = np.arange(len(ids)) - np.repeat(_starts(ordered), ordered)
    source = positions + np.repeat(_starts(lengths)[by_length], ordered)
    packed = torch.from_numpy(np.stack([ids[source], positions, owners[source]])).to(device)
    return PackedTokens(packed[0], packed[1], ordered.tolist(), packed[2], clause_count)


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.asarray(np.cumsum(sizes) - sizes)


def lay_out(examples: Sequence[Example], device: torch.device) -> Layout:
    sentence_of_clause: list[int] = []
    document_of_clause: list[int] = []
    document_of_sentence: list[int] = []
    for index, example in enumerate(examples):
        sentence_of_clause += [len(document_of_sentence) + own for own in example.sentences]
        document_of_clause += [index] * len(example.sentences)
        document_of_sentence += [index] * len(set(example.sentences))
    counts = [len(example.sentences) for example in examples]
    return Layout(
        *(
            torch.tensor(values, dtype=torch.long, device=device)
            for values in (sentence_of_clause, document_of_clause, document_of_sentence, counts)
        )
    )


def label_matrix(rows: Sequence[Sequence[str]], labels: Sequence[str]) -> np.ndarray:
    """Marks the labels of each row. A name that is not among `labels` has no column."""
    column_of = {label: column for column, label in enumerate(labels)}
    matrix = np.zeros((len(rows), len(labels)), bool)
    for row, names in enumerate(rows):
        matrix[row, [column_of[name] for name in names if name in column_of]] = True
    return matrix


def build_targets(
    examples: Sequence[Example], labels: Sequence[str], device: torch.device
) -> Targets:
    def matrix(rows: Sequence[Sequence[str]]) -> Tensor:
        return torch.from_numpy(label_matrix(rows, labels)).to(device)

    return Targets(
        documents=matrix([example.labels for example in examples]).float(),
        clauses=matrix([own for example in examples for own in example.clause_labels]).float(),
        has_spans=torch.tensor([e.has_spans for e in examples], dtype=torch.bool, device=device),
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
