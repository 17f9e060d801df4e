"""Tokenised splits on disk, which every worker maps into memory and reads by index."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from protositex.data.chunks import flattened, runs_of_documents
from protositex.data.documents import Document, Span
from protositex.data.tokenise import Example, Tokeniser

TOKENS_AT_ONCE = 131_072
NUMBERS = pa.list_(pa.int32())
NAMES = pa.list_(pa.string())
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "text": pa.large_string(),
        "labels": NAMES,
        "has_spans": pa.bool_(),
        "starts": NUMBERS,
        "ends": NUMBERS,
        "sentences": NUMBERS,
        "clause_labels": pa.list_(NAMES),
        "token_ids": NUMBERS,
        "token_clauses": NUMBERS,
        "context_lengths": NUMBERS,
    }
)


def write_corpus(path: Path, documents: Iterable[Document], tokeniser: Tokeniser) -> None:
    runs = runs_of_documents(documents, TOKENS_AT_ONCE)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, SCHEMA) as writer:
        for batch in flattened([_as_batch(tokeniser(run))] for run in runs):
            writer.write_batch(batch)


def _as_batch(examples: list[Example]) -> pa.RecordBatch:
    columns = {name: [getattr(example, name) for example in examples] for name in SCHEMA.names}
    return pa.record_batch(columns, schema=SCHEMA)


class Corpus:
    def __init__(self, path: Path) -> None:
        file = pa.ipc.open_file(pa.memory_map(str(path)))
        self._batches = [file.get_batch(number) for number in range(file.num_record_batches)]
        self._firsts = list(accumulate(map(len, self._batches), initial=0))
        counts = [np.diff(batch["token_ids"].offsets) for batch in self._batches]
        self.token_counts = np.concatenate([np.zeros(0, np.int32), *counts])

    def __len__(self) -> int:
        return len(self.token_counts)

    def texts(self) -> Iterator[str]:
        for batch in self._batches:
            yield from batch["text"].to_pylist()

    def documents(self, indices: Iterable[int]) -> list[Document]:
        """Each span has grown to the clauses that it overlapped."""
        documents = []
        for one in self.take(indices):
            clauses = zip(one.starts, one.ends, map(tuple, one.clause_labels), strict=True)
            spans = tuple(Span(start, end, labels) for start, end, labels in clauses if labels)
            documents.append(Document(one.id, one.text, tuple(one.labels), spans))
        return documents

    def take(self, indices: Iterable[int]) -> list[Example]:
        # `Table.take` would first copy each whole column into memory.
        rows = []
        for index in indices:
            number = bisect_right(self._firsts, index) - 1
            rows.append(self._batches[number].slice(index - self._firsts[number], 1))
        if not rows:
            return []
        return list(map(Example, *map(_as_lists, pa.concat_batches(rows).columns), strict=True))


def _as_lists(column: pa.Array) -> list[Any]:
    """`to_pylist`, without an Arrow scalar for each item of each list."""
    if not pa.types.is_list(column.type):
        return list(column.to_numpy(zero_copy_only=False).tolist())
    items = _as_lists(column.values)
    return [items[start:end] for start, end in pairwise(column.offsets.to_numpy().tolist())]


class Documents(Sequence[Document]):
    """A corpus for those who read a few of its documents by their index."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: Any) -> Any:
        return self.corpus.documents([range(len(self))[index]])[0]
