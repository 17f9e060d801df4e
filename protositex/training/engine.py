"""Engines own the encoder and its optimizer. The plain one serves a single process.

Heads and prototypes stay outside any engine. They are small, they need fp32, and ZeRO cannot
freeze a parameter once it has started.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from protositex.data.batches import PackedTokens
from protositex.model.encoder import ClauseEncoder, Precision, autocast
from protositex.training.optimizers import clipped_step

WEIGHTS = "weights"
MOMENTS = ("exp_avg", "exp_avg_sq")
PARTS = (WEIGHTS, *MOMENTS)


class Engine:
    def __init__(
        self, encoder: ClauseEncoder, optimizer: torch.optim.Optimizer, precision: Precision
    ) -> None:
        self.encoder = encoder
        self.optimizer = optimizer
        # What to pass to `encode`. An encoder that is stored in bf16 needs no casting.
        self.autocast = precision

    def forward(self, tokens: PackedTokens) -> Tensor:
        with autocast(self.encoder.device, self.autocast):
            vectors: Tensor = self.encoder(tokens)
        return vectors

    def backward(self, vectors: Tensor, gradient: Tensor, last: bool) -> None:
        """Adds a micro-batch's gradient. After the `last` one, takes a step on the sum."""
        vectors.backward(gradient)
        if last:
            clipped_step(self.optimizer)

    def whole(self, parameter: nn.Parameter, part: str) -> Tensor:
        """A parameter's weights or one of its moments, in fp32. Every worker must call this."""
        if part == WEIGHTS:
            return parameter
        moments: dict[str, Tensor] | None = self.optimizer.state.get(parameter)
        return moments[part] if moments else torch.zeros_like(parameter)

    @torch.no_grad()
    def set_whole(self, parameter: nn.Parameter, part: str, value: Tensor) -> None:
        self.whole(parameter, part).copy_(value)

    def start_moments(self, steps: int) -> None:
        """Makes room for moments to be set, which AdamW would do only at its first step."""
        zero_moments(self.optimizer, self.encoder.parameters(), steps)


class CpuEngine(Engine):
    """Keeps its gradients' memory: faulting it in afresh is a tenth of a step on short texts."""

    def __init__(
        self, encoder: ClauseEncoder, optimizer: torch.optim.Optimizer, precision: Precision
    ) -> None:
        super().__init__(encoder, optimizer, precision)
        self._gradients = {one: torch.empty_like(one) for one in encoder.parameters()}
        # A batch's few rows are then added in place, with no second table of zeros.
        if isinstance(words := encoder.transformer.get_input_embeddings(), nn.Embedding):
            words.sparse = True

    def backward(self, vectors: Tensor, gradient: Tensor, last: bool) -> None:
        for parameter, own in self._gradients.items():
            if parameter.grad is None:
                parameter.grad = own.zero_()
        super().backward(vectors, gradient, last)


def zero_moments(optimizer: torch.optim.Optimizer, tensors: Iterable[Tensor], steps: int) -> None:
    for tensor in tensors:
        state = optimizer.state[tensor]
        state["step"] = tensor.new_tensor(steps)
        for moment in MOMENTS:
            # ZeRO holds views of the moments, so those that exist must stay where they are.
            if moment not in state:
                state[moment] = torch.zeros_like(tensor)
