"""Engines own the encoder and its optimizer. The plain one serves a single process.

Heads and prototypes stay outside any engine. They are small, they need fp32, and ZeRO cannot
freeze a parameter once it has started.
"""

from pathlib import Path
from typing import Protocol

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from protositex.data.batches import PackedTokens
from protositex.model.encoder import ClauseEncoder, Precision, autocast
from protositex.training.optimizers import MAX_GRADIENT_NORM, optimizer_state, restore_optimizer


class Engine(Protocol):
    encoder: ClauseEncoder
    optimizer: torch.optim.Optimizer
    autocast: Precision
    """What to pass to `encode`. An encoder that is stored in bf16 needs no casting."""

    def forward(self, tokens: PackedTokens) -> Tensor: ...

    def backward(self, vectors: Tensor, gradient: Tensor, last: bool) -> None:
        """Adds a micro-batch's gradient. After the `last` one, takes a step on the sum."""

    def weights(self) -> dict[str, Tensor]:
        """The whole encoder, on the CPU. Every worker must call this."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


class PlainEngine:
    def __init__(
        self, encoder: ClauseEncoder, optimizer: torch.optim.Optimizer, precision: Precision
    ) -> None:
        self.encoder = encoder
        self.optimizer = optimizer
        self.autocast = precision

    def forward(self, tokens: PackedTokens) -> Tensor:
        with autocast(self.encoder.device, self.autocast):
            vectors: Tensor = self.encoder(tokens)
        return vectors

    def backward(self, vectors: Tensor, gradient: Tensor, last: bool) -> None:
        vectors.backward(gradient)
        if last:
            nn.utils.clip_grad_norm_(self.encoder.parameters(), MAX_GRADIENT_NORM)
            self.optimizer.step()
            self.optimizer.zero_grad()

    def weights(self) -> dict[str, Tensor]:
        return {name: copy_to_cpu(value) for name, value in self.encoder.named_parameters()}

    def save(self, folder: Path) -> None:
        weights = {name: value.contiguous() for name, value in self.encoder.named_parameters()}
        save_file(weights, folder / "encoder.safetensors")
        save_file(optimizer_state(self.optimizer), folder / "optimizer.safetensors")

    def load(self, folder: Path) -> None:
        set_weights(self.encoder, load_file(folder / "encoder.safetensors"))
        restore_optimizer(self.optimizer, load_file(folder / "optimizer.safetensors"))


def copy_to_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)


@torch.no_grad()
def set_weights(encoder: ClauseEncoder, weights: dict[str, Tensor]) -> None:
    for name, parameter in encoder.named_parameters():
        parameter.copy_(weights[name])
