"""Runs a Hugging Face encoder over packed tokens and pools them into clause vectors."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from protositex.data.batches import PackedTokens, pack_tokens
from protositex.data.tokenise import Example
from protositex.model.attention import PACKED_ATTENTION, Packing, make_buckets
from protositex.model.scores import pool

Precision = Literal["fp32", "bf16"]

# Families with absolute positions and pluggable, unwindowed attention.
PACKABLE = {"bert", "camembert", "distilbert", "electra", "roberta", "xlm-roberta"}


class ClauseEncoder(nn.Module):
    def __init__(self, transformer: PreTrainedModel) -> None:
        super().__init__()
        self.transformer = transformer
        self.packed = transformer.config.model_type in PACKABLE
        self.first_position = first_position(transformer)
        # ZeRO-3 hangs unless all workers call the transformer equally often.
        self.one_call_per_batch = False
        if self.packed:
            transformer.set_attn_implementation(PACKED_ATTENTION)

    @property
    def size(self) -> int:
        return int(self.transformer.config.hidden_size)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, tokens: PackedTokens) -> Tensor:
        """`[clauses, size]` in fp32: each clause's vector is the mean of its own tokens."""
        states = self.token_states(tokens).float()
        return pool(states, tokens.clause_of_token, tokens.clause_count + 1, "mean")[:-1]

    def token_states(self, tokens: PackedTokens) -> Tensor:
        if self.packed:
            output = self.transformer(
                input_ids=tokens.ids[None],
                position_ids=tokens.positions[None] + self.first_position,
                packing=Packing(tokens.lengths, tokens.ids.device),
            )
            states: Tensor = output.last_hidden_state.squeeze(0)
            return states
        buckets = make_buckets(tokens.lengths, tokens.ids.device, self.one_call_per_batch)
        padding = self.transformer.config.pad_token_id or 0
        outputs = [
            self.transformer(input_ids=ids.masked_fill(~mask, padding), attention_mask=mask.long())
            for ids, mask in zip(buckets.pad(tokens.ids), buckets.masks, strict=True)
        ]
        return buckets.unpad([output.last_hidden_state for output in outputs])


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
    return 32768 if device.type == "cuda" else 2048


@torch.no_grad()
def encode(
    encoder: ClauseEncoder,
    examples: Sequence[Example],
    precision: Precision,
    agree_on_passes: Callable[[int], int] = int,
) -> Tensor:
    """The vectors of all clauses in order, read a bounded number of tokens at a time.

    Workers that share one sharded encoder pass `agree_on_passes`, and so make equally many.
    """
    encoder.eval()
    device = encoder.device
    tokens = pack_tokens(examples, device)
    parts = list(tokens.split(inference_tokens(device)))
    vectors = torch.zeros(tokens.clause_count, encoder.size, device=device)
    idle_passes = agree_on_passes(len(parts)) - len(parts)
    with autocast(device, precision):
        for clauses, part in parts:
            vectors[clauses] = encoder(part)
        for _ in range(idle_passes):
            encoder(pack_tokens([], device))
    return vectors
