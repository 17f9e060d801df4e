"""The links between the words of a text and the words of a label, and the rules that sum them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from protositex.pair.encoder import Reading
from protositex.pair.pieces import Rows, cut_texts, pair_up
from protositex.pair.scoring import Scorer


@dataclass(frozen=True)
class Links:
    """Of some pairs of a text and a label. Each array begins with an axis of pairs."""

    magnitudes: np.ndarray
    """The sum of all links."""
    strengths: np.ndarray
    """The strongest links, in order. Where a pair has fewer, the rest are 0."""
    words: np.ndarray
    """For each of those: the start and end of its word in the text, and in the label's wording."""


def find_links(
    scorer: Scorer, texts: Sequence[str], paired: np.ndarray, strongest: int
) -> tuple[Links, Links]:
    """For the pairs that `paired` marks, in the order of its `nonzero()`.

    First between words alone; then with the special tokens and punctuation too, each as a word.
    """
    pieces = cut_texts(scorer.tokeniser, texts)
    text_at, label_at = pair_up(pieces, paired)
    count = int(paired.sum())
    pair_of = (paired.cumsum() - 1).reshape(paired.shape)[pieces.owners[text_at], label_at]
    found = _empty(len(text_at), strongest), _empty(len(text_at), strongest)
    for chosen, rows, reading in scorer.readings(pieces, text_at, label_at, with_attention=True):
        for whole, part in zip(found, _of_rows(rows, reading, strongest), strict=True):
            for name, values in vars(part).items():
                getattr(whole, name)[chosen] = values
    return _merged(found[0], pair_of, count), _merged(found[1], pair_of, count)


def _empty(count: int, strongest: int) -> Links:
    shape = count, strongest
    return Links(np.zeros(count), np.zeros(shape, np.float32), np.zeros((*shape, 4), np.int32))


def _of_rows(rows: Rows, reading: Reading, strongest: int) -> list[Links]:
    parts: tuple[list[tuple[Tensor, ...]], ...] = [], []
    for links, of_words, word_start in reading.token_links():
        width = links.shape[1]
        # A link between words is the sum of those between their tokens.
        into_words = functional.one_hot(word_start, width).float()
        for own, counted in zip(parts, (links * of_words, links), strict=True):
            by_word = (into_words.mT @ counted @ into_words).flatten(1)
            best = functional.pad(by_word, (0, strongest)).topk(strongest)
            at = best.indices * (best.values > 0)
            own.append((by_word.sum(1), best.values, torch.stack([at // width, at % width], -1)))
    found = []
    starts = (rows.lengths.cumsum() - rows.lengths)[:, None, None]
    for own in parts:
        sums, strengths, positions = (
            torch.cat(column)[reading.places].cpu().numpy() for column in zip(*own, strict=True)
        )
        found.append(
            Links(sums, strengths, rows.words[starts + positions].reshape(len(sums), -1, 4))
        )
    return found


def _merged(by_window: Links, pair_of: np.ndarray, count: int) -> Links:
    """A long text is read in windows, and its links are those of them all."""
    strongest = by_window.strengths.shape[1]
    pairs = pair_of.repeat(strongest)
    order = np.lexsort((-by_window.strengths.ravel(), pairs))
    ranks = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
    kept, ranks = order[ranks < strongest], ranks[ranks < strongest]
    merged = _empty(count, strongest)
    np.add.at(merged.magnitudes, pair_of, by_window.magnitudes)
    merged.strengths[pairs[kept], ranks] = by_window.strengths.ravel()[kept]
    merged.words[pairs[kept], ranks] = by_window.words.reshape(-1, 4)[kept]
    return merged
