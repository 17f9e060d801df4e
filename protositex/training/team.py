"""What workers tell each other. With one process, each function just returns its input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist


class Team:
    def __init__(self, size: int) -> None:
        self.size = size
        self.rank = dist.get_rank() if size > 1 else 0
        self.leads = self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def sum_each(self, tensors: list[Tensor]) -> list[Tensor]:
        """Sums several tensors in one exchange."""
        if self.size == 1:
            return tensors
        totals = self.sum(torch.cat([tensor.flatten() for tensor in tensors]))
        parts = totals.split([tensor.numel() for tensor in tensors])
        return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]

    def gather[Value](self, value: Value) -> list[Value]:
        """Every worker's value, by rank. Tensors in it must be on the CPU."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def largest(self, number: int) -> int:
        return max(self.gather(number))

    def from_leader[Value](self, compute: Callable[[], Value]) -> Value:
        """Runs `compute` on one worker, so that all get exactly the same result."""
        values: list[Any] = [compute() if self.leads else None]
        if self.size > 1:
            dist.broadcast_object_list(values)
        result: Value = values[0]
        return result
