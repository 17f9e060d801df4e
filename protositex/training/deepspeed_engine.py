"""The engine that shards the encoder's training state over workers with DeepSpeed ZeRO."""

import os
from pathlib import Path
from typing import Any

import deepspeed
import torch
from torch import Tensor

from protositex.data.batches import PackedTokens
from protositex.model.encoder import ClauseEncoder, Precision
from protositex.training.engine import copy_to_cpu
from protositex.training.job import Setup
from protositex.training.optimizers import MAX_GRADIENT_NORM

TAG = "deepspeed"
BUCKET_ELEMENTS = 50_000_000


class DeepSpeedEngine:
    def __init__(
        self, encoder: ClauseEncoder, optimizer: torch.optim.Optimizer, setup: Setup
    ) -> None:
        if encoder.device.type == "cuda":
            # DeepSpeed takes its GPU from this variable; the launcher has already chosen one.
            os.environ["LOCAL_RANK"] = str(encoder.device.index)
        else:
            # Otherwise DeepSpeed compiles this operator, or fails for want of a compiler.
            deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        encoder.one_call_per_batch = setup.zero_stage == 3
        self.encoder = encoder
        self.optimizer = optimizer
        self.autocast: Precision = "fp32"
        # DeepSpeed averages over workers and micro-batches; the loss is already a share of a mean.
        self._undo_averaging = setup.workers * setup.accumulation
        self._engine, *_ = deepspeed.initialize(
            model=encoder, optimizer=optimizer, config=deepspeed_config(setup, encoder)
        )

    def forward(self, tokens: PackedTokens) -> Tensor:
        vectors: Tensor = self._engine(tokens)
        return vectors

    def backward(self, vectors: Tensor, gradient: Tensor, last: bool) -> None:
        # DeepSpeed wants a scalar, and counts the micro-batches itself.
        self._engine.backward((vectors * gradient).sum() * self._undo_averaging)
        self._engine.step()

    def weights(self) -> dict[str, Tensor]:
        weights = {}
        for name, parameter in self.encoder.named_parameters():
            with deepspeed.zero.GatheredParameters([parameter]):
                weights[name] = copy_to_cpu(parameter)
        return weights

    def save(self, folder: Path) -> None:
        # Each worker has a folder of its own, but DeepSpeed makes this one only on the first.
        (folder / TAG).mkdir()
        self._engine.save_checkpoint(str(folder), tag=TAG, save_latest=False)

    def load(self, folder: Path) -> None:
        self._engine.load_checkpoint(str(folder), tag=TAG)


def deepspeed_config(setup: Setup, encoder: ClauseEncoder) -> dict[str, Any]:
    # The default buckets hold 500 million numbers each, whatever the size of the model.
    bucket = min(BUCKET_ELEMENTS, sum(parameter.numel() for parameter in encoder.parameters()))
    zero: dict[str, Any] = {"stage": setup.zero_stage, "reduce_bucket_size": bucket}
    if setup.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": setup.on_gpu}
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": setup.accumulation,
        "gradient_clipping": MAX_GRADIENT_NORM,
        "bf16": {"enabled": setup.precision == "bf16"},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }
