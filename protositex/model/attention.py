"""Attention over a packed row, in which no context sees its neighbours."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

PACKED_ATTENTION = "protositex_packed"


@dataclass(frozen=True)
class Buckets:
    """A packed row seen as a few padded rectangles of contexts of similar length."""

    masks: list[Tensor]
    """For each rectangle, `[contexts, longest]`: True where a token is real."""
    padded_from_packed: Tensor
    packed_from_padded: Tensor

    def pad(self, packed: Tensor) -> list[Tensor]:
        padded = packed.index_select(0, self.padded_from_packed)
        parts = padded.split([mask.numel() for mask in self.masks])
        return [part.unflatten(0, mask.shape) for part, mask in zip(parts, self.masks, strict=True)]

    def unpad(self, rectangles: list[Tensor]) -> Tensor:
        padded = torch.cat([rectangle.flatten(0, 1) for rectangle in rectangles])
        return padded.index_select(0, self.packed_from_padded)


def make_buckets(lengths: list[int], device: torch.device, single: bool = False) -> Buckets:
    """Groups contexts, which come shortest first, so that padding stays about a quarter."""
    groups: list[list[int]] = []
    for length in lengths:
        if not groups or (length > 1.4 * groups[-1][0] + 4 and not single):
            groups.append([])
        groups[-1].append(length)
    masks = [np.arange(group[-1]) < np.array(group)[:, None] for group in groups]
    real = np.concatenate([mask.ravel() for mask in masks])
    return Buckets(
        [torch.from_numpy(mask).to(device) for mask in masks],
        # Padding repeats the context's last token, which the mask then hides.
        torch.from_numpy(np.cumsum(real) - 1).to(device),
        torch.from_numpy(np.flatnonzero(real)).to(device),
    )


class Packing:
    """Where the contexts of a packed row begin, in the form that each kernel needs."""

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        self.lengths = lengths
        self.device = device

    @cached_property
    def buckets(self) -> Buckets:
        return make_buckets(self.lengths, self.device)

    @cached_property
    def offsets(self) -> Tensor:
        return torch.tensor([0, *accumulate(self.lengths)], dtype=torch.int32, device=self.device)


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packing: Packing,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Takes `[1, heads, tokens, size]` and returns `[1, tokens, heads, size]`."""
    query, key, value = (part.squeeze(0).transpose(0, 1) for part in (query, key, value))
    attend = _flash_attention if _suits_flash(query) else _bucketed_attention
    return attend(query, key, value, packing, dropout, scaling).unsqueeze(0), None


def _suits_flash(query: Tensor) -> bool:
    return (
        query.is_cuda
        and query.dtype == torch.bfloat16
        and query.shape[-1] % 8 == 0
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
    )


def _flash_attention(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, dropout: float, scale: float | None
) -> Tensor:
    # The public variable-length attention has no dropout; this operator does.
    offsets, longest = packing.offsets, packing.lengths[-1]
    output: Tensor = torch.ops.aten._flash_attention_forward(
        query, key, value, offsets, offsets, longest, longest, dropout, False, False, scale=scale
    )[0]
    return output


def _bucketed_attention(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, dropout: float, scale: float | None
) -> Tensor:
    # One block mask over the whole row would be quadratic in the row's length.
    buckets = packing.buckets
    outputs = [
        functional.scaled_dot_product_attention(
            queries.transpose(1, 2),
            keys.transpose(1, 2),
            values.transpose(1, 2),
            attn_mask=mask[:, None, None, :],
            dropout_p=dropout,
            scale=scale,
        ).transpose(1, 2)
        for queries, keys, values, mask in zip(
            buckets.pad(query), buckets.pad(key), buckets.pad(value), buckets.masks, strict=True
        )
    ]
    return buckets.unpad(outputs)


AttentionInterface.register(PACKED_ATTENTION, packed_attention)
