"""Attention over a packed row, in which no context sees its neighbours."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from protositex.devices import to_device
from protositex.model.dropout import dropout

# Flash attention spends a whole tile of this many tokens on a context, however short that is.
TILE = 128
MOST_IN_TILE = 16
# Added to the product of a query and a key from different contexts.
APART = -(2.0**15)
# The two paths for short contexts have not yet run on a GPU, so they must be asked for.
SHORT_VARIABLE = "PROTOSITEX_SHORT_ATTENTION"

Watch = Callable[[Tensor], None]


@dataclass(frozen=True)
class Buckets:
    """A packed row seen as a few padded rectangles of contexts of similar length."""

    masks: list[Tensor]
    """For each rectangle, `[contexts, longest]`: True where a token is real."""
    padded_from_packed: Tensor
    packed_from_padded: Tensor
    watch: Watch | None = None
    """If given, each layer shows it each rectangle's weights."""

    def pad(self, packed: Tensor) -> list[Tensor]:
        padded = packed.index_select(0, self.padded_from_packed)
        parts = padded.split([mask.numel() for mask in self.masks])
        return [part.unflatten(0, mask.shape) for part, mask in zip(parts, self.masks, strict=True)]

    def unpad(self, rectangles: list[Tensor]) -> Tensor:
        padded = torch.cat([rectangle.flatten(0, 1) for rectangle in rectangles])
        return padded.index_select(0, self.packed_from_padded)


def make_buckets(lengths: list[int], device: torch.device, single: bool = False) -> Buckets:
    """Groups contexts, which come shortest first, so that little of a rectangle is padding."""
    # On a GPU a further rectangle costs more than the padding that it saves.
    spread = 1.4 if device.type == "cuda" else 1.15
    groups: list[list[int]] = []
    for length in lengths:
        if not groups or (length > spread * groups[-1][0] + 4 and not single):
            groups.append([])
        groups[-1].append(length)
    masks = [np.arange(group[-1]) < np.array(group)[:, None] for group in groups]
    real = np.concatenate([mask.ravel() for mask in masks])
    return Buckets(
        [to_device(mask, device) for mask in masks],
        # Padding repeats the context's last token, which the mask then hides.
        to_device(np.cumsum(real) - 1, device),
        to_device(np.flatnonzero(real), device),
    )


@dataclass(frozen=True)
class Offsets:
    """Where the contexts of a packed row begin, for flash attention, which needs no padding."""

    starts: Tensor
    """Ends with the length of the row."""
    longest: int
    """No context is longer."""
    tags: Tensor | None = None
    """`[tokens, 3, 1, MOST_IN_TILE]`, where short contexts share tiles: see `share_tiles`."""
    small_tiles: bool = False
    """Whether to take the memory-efficient kernel, whose gradient is wrong under dropout."""


Packing = Buckets | Offsets


def context_starts(lengths: list[int]) -> np.ndarray:
    return np.cumsum([0, *lengths], dtype=np.int32)


def make_packing(lengths: list[int], device: torch.device, flash: bool) -> Packing:
    if not flash:
        return make_buckets(lengths, device)
    are_short = os.environ.get(SHORT_VARIABLE) == "1" and sum(lengths) < len(lengths) * TILE / 3
    if are_short and torch.is_grad_enabled():
        return share_tiles(lengths, device)
    return Offsets(to_device(context_starts(lengths), device), lengths[-1], small_tiles=are_short)


def share_tiles(lengths: list[int], device: torch.device) -> Offsets:
    """Joins short contexts, and keeps them apart by a few more dimensions in each head.

    Those add nothing to a score within a context, and `APART` to any other.
    """
    joined: list[int] = []
    slots: list[int] = []
    for length in lengths:
        if joined and joined[-1] + length <= TILE and slots[-1] + 1 < MOST_IN_TILE:
            joined[-1] += length
            slots.append(slots[-1] + 1)
        else:
            joined.append(length)
            slots.append(0)
    own = np.eye(MOST_IN_TILE, dtype=np.float32)
    by_slot = to_device(np.stack([1 - own, APART * own, 0 * own], axis=1)[:, :, None], device)
    tags = by_slot.bfloat16()[to_device(np.repeat(slots, lengths), device)]
    return Offsets(to_device(context_starts(joined), device), max(joined), tags)


@cache
def suits_flash(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    return (
        device.type == "cuda"
        and dtype == torch.bfloat16
        and head_size % 8 == 0
        and head_size <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def attend(projected: Tensor, packing: Packing, rate: float) -> Tensor:
    """From queries, keys and values as `[tokens, 3, heads, size]` to `[tokens, heads, size]`."""
    if isinstance(packing, Buckets):
        # One block mask over the whole row would be quadratic in the row's length.
        rectangles = zip(packing.pad(projected), packing.masks, strict=True)
        return packing.unpad([_attend_padded(*own, rate, packing.watch) for own in rectangles])
    starts, longest, size = packing.starts, packing.longest, projected.shape[-1]
    if packing.small_tiles and not rate:
        query, key, value = projected[None].unbind(2)
        batched: Tensor = torch.ops.aten._efficient_attention_forward(
            query, key, value, None, starts, starts, longest, longest, 0.0, 0
        )[0]
        return batched[0]
    if packing.tags is not None:
        tags = packing.tags.expand(*projected.shape[:-1], MOST_IN_TILE)
        projected = torch.cat([projected, tags], -1)
    query, key, value = projected.unbind(1)
    # The public variable-length attention has no dropout; this operator does.
    output: Tensor = torch.ops.aten._flash_attention_forward(
        query, key, value, starts, starts, longest, longest, rate, False, False, scale=size**-0.5
    )[0]
    return output[..., :size]


def _attend_padded(projected: Tensor, mask: Tensor, rate: float, watch: Watch | None) -> Tensor:
    query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
    # A CPU has no fused attention with dropout, and PyTorch's stand-in draws its mask slowly.
    if watch or (rate and not projected.is_cuda):
        weights = _attention_weights(query, key, mask)
        if watch:
            watch(weights)
        output = dropout(weights, rate) @ value
    else:
        output = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=mask[:, None, None, :], dropout_p=rate
        )
    return output.transpose(1, 2)


def _attention_weights(query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
    """`[contexts, heads, longest, longest]`, from `[contexts, heads, longest, size]`."""
    scores: Tensor = (query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)
    scores += scores.new_zeros(mask.shape).masked_fill_(~mask, -torch.inf)[:, None, None, :]
    return scores.softmax(-1)
