"""The engine for small steps on one GPU, which would otherwise wait for Python's kernel launches.

The encoder's two passes are recorded as CUDA graphs and replayed. A graph has fixed shapes, so
a row is filled up to one of a few sizes, with contexts that nothing reads.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from protositex.data.batches import PackedTokens
from protositex.devices import to_device
from protositex.imports import collector_paused
from protositex.model.attention import TILE, Offsets, context_starts
from protositex.model.encoder import ClauseEncoder, clause_means
from protositex.training.engine import Engine
from protositex.training.optimizers import clipped_step

# Tokens times the encoder's width. Above this, launches keep ahead of the GPU by themselves.
MOST_NUMBERS = 4096 * 1024


class Shape(NamedTuple):
    tokens: int
    contexts: int
    longest: int


def fill_up(lengths: list[int]) -> tuple[Shape, list[int]]:
    """The shape that holds a row, and the lengths of all its contexts, some of them empty."""
    real = sum(lengths)
    grain = max(2 * TILE, _power_of_two(real) // 16)
    tiles, rest = divmod(-real % grain, TILE)
    # A token outside every context would get no output, and its garbage would reach the gradient.
    filled = [*lengths, *[TILE] * tiles, rest]
    contexts = max(_power_of_two(len(filled)), 32)
    longest = TILE if max(lengths) <= TILE else max(_power_of_two(max(lengths)), 4 * TILE)
    return Shape(sum(filled), contexts, longest), filled + [0] * (contexts - len(filled))


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


class _Recording:
    """The graphs of one shape, and the tensors that they read and write."""

    def __init__(self, shape: Shape, encoder: ClauseEncoder) -> None:
        device = encoder.device
        self.ids, self.positions = torch.zeros(2, shape.tokens, dtype=torch.long, device=device)
        starts = torch.zeros(shape.contexts + 1, dtype=torch.int32, device=device)
        self.packing = Offsets(starts, shape.longest)
        self.states = torch.empty(0)
        self.gradient = torch.zeros(shape.tokens, encoder.size, dtype=torch.bfloat16, device=device)
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()

    def set_inputs(self, tokens: PackedTokens, lengths: list[int]) -> None:
        self.ids[: len(tokens.ids)] = tokens.ids
        self.positions[: len(tokens.ids)] = tokens.positions
        self.packing.starts.copy_(to_device(context_starts(lengths), self.ids.device))


class GraphedEngine(Engine):
    """Needs flash attention, and steps of one micro-batch: a replay overwrites the gradients."""

    def __init__(self, encoder: ClauseEncoder, optimizer: torch.optim.Optimizer) -> None:
        super().__init__(encoder, optimizer, "bf16")
        self.recordings: dict[Shape, _Recording] = {}
        self._parameters = list(encoder.parameters())
        self._gradients: list[Tensor] = []
        # Only one shape is in use at a time, so all share their memory.
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(encoder.device)
        self._awaiting_gradient: tuple[_Recording, Tensor] | None = None

    def forward(self, tokens: PackedTokens) -> Tensor:
        shape, lengths = fill_up(tokens.lengths)
        if shape.tokens * self.encoder.size > MOST_NUMBERS:
            return super().forward(tokens)
        recording = self.recordings.get(shape) or _Recording(shape, self.encoder)
        recording.set_inputs(tokens, lengths)
        if shape not in self.recordings:
            self._record(recording)
            self.recordings[shape] = recording
        recording.forward.replay()
        states = recording.states[: len(tokens.ids)].requires_grad_()
        self._awaiting_gradient = recording, states
        return clause_means(states, tokens)

    def backward(self, vectors: Tensor, gradient: Tensor, last: bool) -> None:
        if self._awaiting_gradient is None:
            super().backward(vectors, gradient, last)
            return
        (recording, states), self._awaiting_gradient = self._awaiting_gradient, None
        recording.gradient[: len(states)] = torch.autograd.grad(vectors, states, gradient)[0]
        recording.gradient[len(states) :].zero_()
        recording.backward.replay()
        for parameter, own in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = own
        clipped_step(self.optimizer)

    def _record(self, recording: _Recording) -> None:
        def read() -> Tensor:
            inputs = recording.ids, recording.positions, recording.packing
            return self.encoder.packed_states(*inputs, torch.bfloat16)

        parameters, device = self._parameters, self.encoder.device
        self._gradients = self._gradients or [torch.empty_like(one) for one in parameters]
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), torch.random.fork_rng([device]):
            # Libraries set themselves up, and layers are compiled, in a pass that is not recorded.
            torch.autograd.grad(read(), parameters, recording.gradient)
            with self._capturing(recording.forward):
                states = read()
            with self._capturing(recording.backward):
                gradients = torch.autograd.grad(states, parameters, recording.gradient)
                torch._foreach_copy_(self._gradients, gradients)
        torch.cuda.current_stream().wait_stream(self._stream)
        recording.states = states.detach()

    @contextmanager
    def _capturing(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        """`torch.cuda.graph` would also empty the allocator's cache, which is slow to refill."""
        # Collecting an earlier run's graphs now would spoil the recording.
        with collector_paused():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                yield
            finally:
                graph.capture_end()
