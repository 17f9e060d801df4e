"""Tokenises a stream of documents in bounded chunks, however long or short the documents are."""

from collections.abc import Callable, Iterable, Iterator

from protositex.data.documents import Document
from protositex.data.tokenise import Example
from protositex.imports import collector_paused

Tokenise = Callable[[list[Document]], list[Example]]

CHARACTERS_PER_TOKEN = 4
# What a document takes of a budget at least, so that blank ones fill a chunk too.
LEAST_TOKENS = 4


def runs[Item](
    items: Iterable[Item], size: Callable[[Item], int], budget: int
) -> Iterator[list[Item]]:
    """Cuts a stream into runs whose sizes sum to at most `budget`, or of one item."""
    run: list[Item] = []
    total = 0
    for item in items:
        own = size(item)
        if total + own > budget and run:
            yield run
            run, total = [], 0
        run.append(item)
        total += own
    if run:
        yield run


def flattened[Item](batches: Iterable[list[Item]]) -> Iterator[Item]:
    """The items of each batch. Python's cycle collector waits while a batch is being made.

    A batch's many short-lived lists would otherwise set off one search after another of all that
    PyTorch has imported, which takes longer than tokenising does.
    """
    remaining = iter(batches)
    while True:
        with collector_paused():
            batch = next(remaining, None)
        if batch is None:
            return
        yield from batch


def runs_of_documents(documents: Iterable[Document], tokens: int) -> Iterator[list[Document]]:
    """Runs of roughly this many tokens, judged by their characters."""
    return runs(documents, lambda one: len(one.text) // CHARACTERS_PER_TOKEN + LEAST_TOKENS, tokens)


def tokenised_chunks(
    documents: Iterable[Document], tokenise: Tokenise, tokens: int
) -> Iterator[tuple[list[Document], list[Example]]]:
    """Each chunk has as many documents as fit in `tokens`, so that it fills an encoder's pass."""
    pairs = (
        pair
        for run in runs_of_documents(documents, tokens // 4)
        for pair in zip(run, tokenise(run), strict=True)
    )
    for chunk in runs(pairs, lambda pair: len(pair[1].token_ids) or LEAST_TOKENS, tokens):
        yield [document for document, _ in chunk], [example for _, example in chunk]
