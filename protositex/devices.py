"""Talks to a device without waiting for the work that is queued on it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def read_later(values: Tensor) -> Callable[[], list[float]]:
    """What it returns waits for these values alone, and not for work that is queued after them."""
    if not values.is_cuda:
        return values.tolist
    copy = values.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(values.device).record_event()

    def read() -> list[float]:
        copied.synchronize()
        return copy.tolist()

    return read


def seed_device(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` also visits every other kind of device, which is slow for each step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
