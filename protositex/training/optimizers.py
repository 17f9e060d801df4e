"""AdamW as every part of the model uses it, and its state as plain tensors."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

MAX_GRADIENT_NORM = 1.0
# Adam turns any gradient above its epsilon into a full step, rounding noise included.
HEAD_EPSILON = 1e-6


def adamw(
    parameters: Iterable[nn.Parameter], weight_decay: float, epsilon: float
) -> torch.optim.Optimizer:
    """Decays matrices only. The loop sets the rate before each step."""
    listed = list(parameters)
    groups = [
        {"params": [one for one in listed if one.ndim > 1], "weight_decay": weight_decay},
        {"params": [one for one in listed if one.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(
        [group for group in groups if group["params"]], eps=epsilon, fused=True
    )


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate


def clipped_step(optimizer: torch.optim.Optimizer) -> None:
    """Steps on the gradients, scaled down to `MAX_GRADIENT_NORM` if need be, and clears them."""
    parameters = [one for group in optimizer.param_groups for one in group["params"]]
    norm = nn.utils.get_total_norm([one.grad for one in parameters if one.grad is not None])
    # Fused AdamW divides by this as it reads, as for a `GradScaler`: that spares a pass.
    optimizer.grad_scale = (norm / MAX_GRADIENT_NORM).clamp(min=1)  # type: ignore[attr-defined]
    optimizer.step()
    for parameter in parameters:
        parameter.grad = None


def step_on(
    optimizer: torch.optim.Optimizer, parameters: list[nn.Parameter], gradients: list[Tensor]
) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        # Fused AdamW takes a gradient's memory to be laid out as its parameter's.
        parameter.grad = gradient.contiguous()
    clipped_step(optimizer)


def optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    return {
        f"{index}.{name}": value.contiguous()
        for index, moments in optimizer.state_dict()["state"].items()
        for name, value in moments.items()
    }


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        index, name = key.split(".")
        # A copy, because a loaded tensor may map a file that is later removed.
        state[int(index)][name] = value.clone()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
