"""Dropout whose mask is cheap to draw on a CPU."""

import torch
from torch import Tensor
from torch.nn import functional

LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate:
        return values
    if values.is_cuda:
        return functional.dropout(values, rate)
    # PyTorch draws a number for each value, one by one. Here one draw serves four.
    count = values.numel()
    draws = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(rate * LEVELS), LEVELS - 1)
    kept = draws.view(torch.int16)[:count].ge_(dropped - LEVELS // 2).to(values.dtype)
    return values * kept.mul_(LEVELS / (LEVELS - dropped)).view(values.shape)
