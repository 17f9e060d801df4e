"""Tokenises texts and labels apart, and joins them into the rows that the encoder reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from protositex.data.documents import Document
from protositex.data.segment import has_content
from protositex.data.tokenise import Example, Tokeniser, plain_tokens
from protositex.errors import UserError
from protositex.model.spec import ModelSpec
from protositex.pair.words import NO_WORD, Bounds, window_cuts, words_of_tokens

ALONE = -1


@dataclass(frozen=True)
class Pieces:
    """Windows of texts, end to end. Each has the special tokens of a text that is read alone."""

    ids: np.ndarray
    words: np.ndarray
    """By token: the start and end of its word in the text, or `NO_WORD`."""
    lengths: np.ndarray
    owners: np.ndarray
    """By piece: the number of its text. A blank text has no piece."""
    opening: int
    """How many special tokens begin a piece."""

    def __len__(self) -> int:
        return len(self.lengths)


@dataclass(frozen=True)
class Rows:
    """What the encoder reads, end to end: texts, labels, and `[CLS] text [SEP] label [SEP]`."""

    ids: np.ndarray
    words: np.ndarray
    sides: np.ndarray
    """By token: 1 in the second part of a pair, else 0."""
    lengths: np.ndarray


def _label_room(tokeniser: Tokeniser) -> int:
    """It does not depend on the labels, so that adding one never cuts a text differently."""
    return tokeniser.settings.window_tokens // 3


def _text_room(tokeniser: Tokeniser) -> int:
    specials = len(tokeniser.prefix) + 2 * len(tokeniser.suffix)
    return tokeniser.settings.window_tokens - _label_room(tokeniser) - specials


def cut_texts(tokeniser: Tokeniser, texts: Sequence[str]) -> Pieces:
    return _pieces(tokeniser, texts, _text_room(tokeniser))


def as_examples(tokeniser: Tokeniser, documents: Sequence[Document]) -> list[Example]:
    """For scoring, which needs no words. Each window is a clause as long as the whole text."""
    examples = [Example(str(one.id), one.text, list(one.labels), False) for one in documents]
    texts = [one.text for one in documents]
    for number, ids, _ in _windows(tokeniser, texts, _text_room(tokeniser), with_words=False):
        example = examples[number]
        example.starts.append(0)
        example.ends.append(len(example.text))
        example.sentences.append(0)
        example.token_ids += ids
        example.context_lengths.append(len(ids))
    return examples


def pieces_of(tokeniser: Tokeniser, examples: Sequence[Example]) -> Pieces:
    ids = np.fromiter(chain.from_iterable(one.token_ids for one in examples), np.int64)
    lengths = np.fromiter(chain.from_iterable(one.context_lengths for one in examples), np.int64)
    owners = np.arange(len(examples)).repeat([len(one.context_lengths) for one in examples])
    return Pieces(ids, np.full((len(ids), 2), NO_WORD), lengths, owners, len(tokeniser.prefix))


def cut_labels(tokeniser: Tokeniser, spec: ModelSpec) -> Pieces:
    """One piece for each label. Refuses labels that the encoder could not tell apart."""
    assert spec.pair
    if not tokeniser.tokenizer.is_fast:
        raise UserError(
            "links need a tokenizer that says where its tokens are, and this one does not. "
            "Name an --encoder that has a tokenizer.json."
        )
    room = _label_room(tokeniser)
    pieces = _pieces(tokeniser, spec.pair.wordings, room)
    counts = np.bincount(pieces.owners, minlength=len(spec.labels))
    for at in np.flatnonzero(counts != 1):
        raise UserError(
            f"the words of the label {spec.labels[at]!r} must take from 1 to {room} tokens, a "
            "third of --window-tokens. Give it such a description with --descriptions."
        )
    first_with: dict[bytes, str] = {}
    for label, ids in zip(spec.labels, np.split(pieces.ids, pieces.lengths.cumsum()), strict=False):
        if (other := first_with.setdefault(ids.tobytes(), label)) != label:
            raise UserError(
                f"the encoder reads the labels {other!r} and {label!r} as the same words. "
                "Give one of them a description with --descriptions."
            )
    return pieces


def _pieces(tokeniser: Tokeniser, texts: Sequence[str], room: int) -> Pieces:
    windows = list(_windows(tokeniser, texts, room, with_words=True))
    return Pieces(
        np.array([token for _, ids, _ in windows for token in ids], np.int64),
        np.array([word for _, _, words in windows for word in words], np.int64).reshape(-1, 2),
        np.array([len(ids) for _, ids, _ in windows], np.int64),
        np.array([number for number, _, _ in windows], np.int64),
        len(tokeniser.prefix),
    )


def _windows(
    tokeniser: Tokeniser, texts: Sequence[str], room: int, with_words: bool
) -> Iterator[tuple[int, list[int], list[Bounds]]]:
    """For each window: the number of its text, its tokens, and their words."""
    prefix, suffix = tokeniser.prefix, tokeniser.suffix
    real = [number for number, text in enumerate(texts) if has_content(text)]
    # The leading space gives a word the same tokens in a text and in a label.
    encoded = plain_tokens(tokeniser.tokenizer, [" " + texts[number] for number in real])
    for number, tokens in zip(real, encoded, strict=True):
        words = [NO_WORD] * len(tokens)
        if with_words or len(tokens) > room:
            backend = tokeniser.tokenizer.backend_tokenizer
            offsets = backend.encode(" " + texts[number], add_special_tokens=False).offsets
            words = words_of_tokens(texts[number], offsets)
        for start, end in pairwise(window_cuts(words, room)):
            own = [NO_WORD] * len(prefix) + words[start:end] + [NO_WORD] * len(suffix)
            yield number, [*prefix, *tokens[start:end], *suffix], own


def join(texts: Pieces, labels: Pieces, text_at: np.ndarray, label_at: np.ndarray) -> Rows:
    """A row for each piece of `texts` and of `labels`, by number. Either may be `ALONE`."""
    lengths = np.concatenate([texts.lengths, labels.lengths])
    starts = lengths.cumsum() - lengths
    second = len(texts) + label_at
    first = np.where(text_at == ALONE, second, text_at)
    paired = (text_at != ALONE) & (label_at != ALONE)
    sizes = np.stack([lengths[first], (lengths[second] - labels.opening) * paired], 1)
    source = runs(np.stack([starts[first], starts[second] + labels.opening], 1), sizes)
    return Rows(
        np.concatenate([texts.ids, labels.ids])[source],
        np.concatenate([texts.words, labels.words])[source],
        np.tile([0, 1], len(sizes)).repeat(sizes.ravel()),
        sizes.sum(1),
    )


def pair_up(texts: Pieces, paired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`paired` marks labels for each text. Each piece of the text goes with each of them."""
    text_at, label_at = paired[texts.owners].nonzero()
    return text_at, label_at


def runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges from each start, of each size, end to end."""
    starts, sizes = starts.ravel(), sizes.ravel()
    return np.asarray(np.arange(sizes.sum()) + (starts - (sizes.cumsum() - sizes)).repeat(sizes))
