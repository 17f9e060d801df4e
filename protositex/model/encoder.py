"""Runs a Hugging Face encoder over packed tokens and pools them into clause vectors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from protositex.data.batches import PackedTokens, pack_in_parts, pack_tokens
from protositex.data.tokenise import Example
from protositex.model.attention import Packing, make_buckets, make_packing, suits_flash
from protositex.model.layers import fuse_layers, layers_of
from protositex.model.scores import pool

Precision = Literal["fp32", "bf16"]

# Families with absolute positions and BERT's layer.
PACKABLE = {"bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"}


class ClauseEncoder(nn.Module):
    def __init__(self, transformer: PreTrainedModel) -> None:
        super().__init__()
        self.transformer = transformer
        config = transformer.config
        self.packed = (
            config.model_type in PACKABLE
            and not getattr(config, "is_decoder", False)
            and not transformer.is_remote_code()
        )
        self.first_position = first_position(transformer)
        # ZeRO-3 hangs unless all workers call the transformer equally often.
        self.one_call_per_batch = False
        # These two apply to training steps alone.
        self.compiled = False
        self.recomputes = False
        if self.packed:
            fuse_layers(transformer)

    @property
    def size(self) -> int:
        return int(self.transformer.config.hidden_size)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def flashes(self, dtype: torch.dtype) -> bool:
        """Whether a pass in this precision takes flash attention."""
        return self.packed and suits_flash(
            self.device, dtype, self.size // self.transformer.config.num_attention_heads
        )

    def recompute_activations(self) -> None:
        self.recomputes = True
        if not self.packed:
            self.transformer.activation_checkpointing_enable()

    def forward(self, tokens: PackedTokens) -> Tensor:
        return clause_means(self.token_states(tokens), tokens)

    def token_states(self, tokens: PackedTokens) -> Tensor:
        if not self.packed:
            return self._padded_states(tokens)
        dtype = self.working_dtype()
        packing = make_packing(tokens.lengths, tokens.ids.device, self.flashes(dtype))
        return self.packed_states(tokens.ids, tokens.positions, packing, dtype)

    def working_dtype(self) -> torch.dtype:
        casts = torch.is_autocast_enabled(self.device.type)
        return torch.bfloat16 if casts else next(self.parameters()).dtype

    def packed_states(
        self, ids: Tensor, positions: Tensor, packing: Packing, dtype: torch.dtype, **inputs: Tensor
    ) -> Tensor:
        transformer: Any = self.transformer
        # One precision throughout: autocast would convert to fp32 and back around each norm.
        with autocast(ids.device, "fp32"):
            states: Tensor = transformer.embeddings(
                input_ids=ids[None], position_ids=positions[None] + self.first_position, **inputs
            )
            if hasattr(transformer, "embeddings_project"):
                states = transformer.embeddings_project(states)
            # A view, which no later layer gets, would be compiled for separately.
            states = states.squeeze(0).to(dtype, copy=True)
            for layer in layers_of(transformer):
                if self.training and self.recomputes:
                    states = checkpoint(layer, states, packing, use_reentrant=False)
                else:
                    states = layer(states, packing, self.training and self.compiled)
        return states

    def _padded_states(self, tokens: PackedTokens) -> Tensor:
        buckets = make_buckets(tokens.lengths, tokens.ids.device, self.one_call_per_batch)
        padding = self.transformer.config.pad_token_id or 0
        outputs = [
            self.transformer(input_ids=ids.masked_fill(~mask, padding), attention_mask=mask.long())
            for ids, mask in zip(buckets.pad(tokens.ids), buckets.masks, strict=True)
        ]
        return buckets.unpad([output.last_hidden_state for output in outputs])


def clause_means(states: Tensor, tokens: PackedTokens) -> Tensor:
    """`[clauses, size]` in fp32: each clause's vector is the mean of its own tokens."""
    return pool(states.float(), tokens.clause_of_token, tokens.clause_count + 1, "mean")[:-1]


def first_position(transformer: PreTrainedModel) -> int:
    """RoBERTa and its kin count positions from one past their padding id; BERT counts from 0."""
    table = getattr(getattr(transformer, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def prediction_precision(device: torch.device) -> Precision:
    """A CPU predicts in fp32, where a score does not depend on the rest of its batch."""
    return "bf16" if device.type == "cuda" and has_fast_bf16(device) else "fp32"


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def inference_tokens(device: torch.device) -> int:
    """Tokens in a pass without gradients: enough to fill a GPU, or to stay in a CPU's cache."""
    return 32768 if device.type == "cuda" else 1024


@torch.no_grad()
def encode(
    encoder: ClauseEncoder,
    examples: Sequence[Example],
    precision: Precision,
    agree_on_passes: Callable[[int], int] = int,
) -> Tensor:
    """The vectors of all clauses in order, read a bounded number of tokens at a time.

    On a GPU it returns without waiting for them.
    Workers that share one sharded encoder pass `agree_on_passes`, and so make equally many.
    """
    encoder.eval()
    device = encoder.device
    parts = pack_in_parts(examples, device, inference_tokens(device))
    clause_count = sum(part.clause_count for _, part in parts)
    vectors = torch.zeros(clause_count, encoder.size, device=device)
    idle_passes = agree_on_passes(len(parts)) - len(parts)
    with autocast(device, precision):
        for clauses, part in parts:
            vectors[clauses] = encoder(part)
        for _ in range(idle_passes):
            encoder(pack_tokens([], device))
    return vectors
