"""Reads rows with the attention in the open, since the links are made of it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from protositex.devices import to_device
from protositex.model.attention import Buckets, make_buckets
from protositex.model.encoder import ClauseEncoder
from protositex.model.scores import pool
from protositex.pair.pieces import Rows, runs


@dataclass(frozen=True)
class Reading:
    """The encoder's view of some rows. It holds them shortest first, in padded rectangles."""

    sides: Tensor
    """`[rows, 3, size]`, in the order given: the first token, and the mean of each side."""
    buckets: Buckets
    places: Tensor
    """By row as given: its place in the rectangles."""
    tokens: Tensor
    """By token, shortest row first: its side, whether it is in a word, and where that begins."""
    attention: list[Tensor]
    """For each rectangle, `[rows, from, to]`: the mean over layers and heads."""

    def token_links(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each rectangle: links by text and label token, which join words, and word starts."""
        found = []
        padded = self.buckets.pad(self.tokens)
        for weights, real, own in zip(self.attention, self.buckets.masks, padded, strict=True):
            side, in_word, word_start = own.unbind(-1)
            across = (real & (side == 0))[:, :, None] & (real & (side == 1))[:, None]
            of_words = (in_word[:, :, None] * in_word[:, None]).bool()
            found.append(((weights + weights.mT) / 2 * across, of_words, word_start))
        return found


class PairEncoder(ClauseEncoder):
    def __init__(self, transformer: PreTrainedModel) -> None:
        super().__init__(transformer)
        if not self.packed:
            transformer.set_attn_implementation("eager")
        self.has_types = (getattr(transformer.config, "type_vocab_size", None) or 0) > 1

    def flashes(self, dtype: torch.dtype) -> bool:
        """Flash attention does not give its weights."""
        return False

    def forward(self, rows: Rows) -> Tensor:  # type: ignore[override]
        """For an engine, one fp32 tensor: each row's `sides`, then the sum of its links."""
        reading = self.read(rows, with_attention=self.training)
        magnitudes = reading.sides.new_zeros(len(rows.lengths))
        if self.training:
            sums = [(links * of_words).sum((1, 2)) for links, of_words, _ in reading.token_links()]
            magnitudes = torch.cat(sums)[reading.places]
        return torch.cat([reading.sides.flatten(1), magnitudes[:, None]], 1)

    def read(self, rows: Rows, with_attention: bool) -> Reading:
        order = np.argsort(rows.lengths, kind="stable")
        lengths = rows.lengths[order]
        source = runs((rows.lengths.cumsum() - rows.lengths)[order], lengths)
        positions = runs(np.zeros_like(lengths), lengths)
        words, sides = rows.words[source, 0], rows.sides[source]
        # Special tokens stand between rows and between sides, so no word runs across either.
        goes_on = (words >= 0) & (words == np.roll(words, 1)) & (positions > 0)
        word_starts = positions[np.maximum.accumulate(np.arange(len(words)) * ~goes_on)]
        groups = 2 * order.repeat(lengths) + sides
        by_token = np.stack([rows.ids[source], positions, groups, sides, words >= 0, word_starts])
        places = np.argsort(order)
        by_row = np.stack([places, (lengths.cumsum() - lengths)[places]])
        tokens = to_device(by_token, self.device)
        place_of, first_of = to_device(by_row, self.device)
        single = self.one_call_per_batch and not self.packed
        watched: list[Tensor] = []
        is_over = False

        def watch(weights: Tensor) -> None:
            # A layer that is recomputed comes again, and keeping its weights would undo the saving.
            if not is_over:
                watched.append(weights.mean(1, dtype=torch.float32))

        buckets = make_buckets(lengths.tolist(), self.device, single)
        buckets = replace(buckets, watch=watch if with_attention else None)
        states = self._states(tokens[0], tokens[1], tokens[3], buckets).float()
        is_over = True
        means = pool(states, tokens[2], 2 * len(lengths), "mean").unflatten(0, (-1, 2))
        count = len(buckets.masks) if with_attention else 0
        attention = [torch.stack(watched[at::count]).mean(0) for at in range(count)]
        pooled = torch.cat([states[first_of, None], means], 1)
        return Reading(pooled, buckets, place_of, tokens[3:].T, attention)

    def _states(self, ids: Tensor, positions: Tensor, sides: Tensor, buckets: Buckets) -> Tensor:
        def types(own: Tensor) -> dict[str, Tensor]:
            return {"token_type_ids": own} if self.has_types else {}

        if self.packed:
            dtype = self.working_dtype()
            return self.packed_states(ids, positions, buckets, dtype, **types(sides[None]))
        padding = self.transformer.config.pad_token_id or 0
        padded = zip(buckets.pad(ids), buckets.pad(sides), buckets.masks, strict=True)
        outputs = [
            self.transformer(
                input_ids=own.masked_fill(~mask, padding),
                attention_mask=mask.long(),
                output_attentions=buckets.watch is not None,
                **types(side),
            )
            for own, side, mask in padded
        ]
        if buckets.watch:
            for layer in zip(*(output.attentions for output in outputs), strict=True):
                for weights in layer:
                    buckets.watch(weights)
        return buckets.unpad([output.last_hidden_state for output in outputs])
