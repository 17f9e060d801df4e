"""Tokenised splits on disk, which every worker maps into memory and reads by index."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from protositex.data.documents import Document, Span
from protositex.data.tokenise import Example, Tokeniser

CHUNK = 2048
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


def write_corpus(path: Path, documents: Sequence[Document], tokeniser: Tokeniser) -> None:
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, SCHEMA) as writer:
        for start in range(0, len(documents), CHUNK):
            examples = tokeniser(documents[start : start + CHUNK])
            columns = {
                name: [getattr(example, name) for example in examples] for name in SCHEMA.names
            }
            writer.write_batch(pa.record_batch(columns, schema=SCHEMA))


class Corpus:
    def __init__(self, path: Path) -> None:
        self._table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self.token_counts = pc.list_value_length(self._table["token_ids"]).to_numpy()

    def __len__(self) -> int:
        return len(self.token_counts)

    def texts(self) -> Iterator[str]:
        for chunk in self._table["text"].chunks:
            yield from chunk.to_pylist()

    def documents(self, indices: Iterable[int]) -> list[Document]:
        """Each span has grown to the clauses that it overlapped."""
        documents = []
        for one in self.take(indices):
            clauses = zip(one.starts, one.ends, map(tuple, one.clause_labels), strict=True)
            spans = tuple(Span(start, end, labels) for start, end, labels in clauses if labels)
            documents.append(Document(one.id, one.text, tuple(one.labels), spans))
        return documents

    def take(self, indices: Iterable[int]) -> list[Example]:
        return [Example(**self._table.slice(index, 1).to_pylist()[0]) for index in indices]


class Documents(Sequence[Document]):
    """A corpus for those who read a few of its documents by their index."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: Any) -> Any:
        return self.corpus.documents([range(len(self))[index]])[0]
