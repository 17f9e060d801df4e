"""The engine that shards the encoder's training state over workers with DeepSpeed ZeRO."""

import os
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from protositex.data.batches import PackedTokens
from protositex.environment import environment
from protositex.imports import without_modules
from protositex.model.encoder import ClauseEncoder
from protositex.training.engine import WEIGHTS, Engine, zero_moments
from protositex.training.job import Setup
from protositex.training.optimizers import MAX_GRADIENT_NORM

# Each worker would spend two seconds importing MLflow for DeepSpeed's autotuner, and a compiler
# for its Muon optimizer. Neither is used.
with without_modules("mlflow"):
    import deepspeed
    from deepspeed import utils as fragments
with environment({"TORCHDYNAMO_DISABLE": "1"}):
    import deepspeed.runtime.zero.muon.original_muon

BUCKET_ELEMENTS = 50_000_000


class DeepSpeedEngine(Engine):
    """At stage 0 nothing is sharded, and the state is where the plain engine has it."""

    def __init__(
        self, encoder: ClauseEncoder, optimizer: torch.optim.Optimizer, setup: Setup
    ) -> None:
        super().__init__(encoder, optimizer, "fp32" if setup.zero_stage else setup.precision)
        if encoder.device.type == "cuda":
            # DeepSpeed takes its GPU from this variable; the launcher has already chosen one.
            os.environ["LOCAL_RANK"] = str(encoder.device.index)
        else:
            # Otherwise DeepSpeed probes the compiler for each of its operators, and builds one.
            deepspeed.ops.__compatible_ops__ = defaultdict(bool)
        encoder.one_call_per_batch = setup.zero_stage == 3
        self._stage = setup.zero_stage
        # DeepSpeed averages over workers and micro-batches; the loss is already a share of a mean.
        self._undo_averaging = setup.workers * setup.accumulation
        self._engine, *_ = deepspeed.initialize(
            model=encoder, optimizer=optimizer, config=deepspeed_config(setup, encoder)
        )
        # Left to itself, ZeRO links up only the first group's moments, and cannot find the rest.
        self.start_moments(0)

    def forward(self, tokens: PackedTokens) -> Tensor:
        vectors: Tensor = self._engine(tokens)
        return vectors

    def backward(self, vectors: Tensor, gradient: Tensor, last: bool) -> None:
        # DeepSpeed wants a scalar, and counts the micro-batches itself.
        self._engine.backward((vectors * gradient).sum() * self._undo_averaging)
        self._engine.step()

    def whole(self, parameter: nn.Parameter, part: str) -> Tensor:
        if not self._stage:
            return super().whole(parameter, part)
        whole: Tensor = (
            fragments.safe_get_full_fp32_param(parameter)
            if part == WEIGHTS
            else fragments.safe_get_full_optimizer_state(parameter, part)
        )
        return whole

    @torch.no_grad()
    def set_whole(self, parameter: nn.Parameter, part: str, value: Tensor) -> None:
        if not self._stage:
            super().set_whole(parameter, part, value)
        elif part == WEIGHTS:
            # The optimizer has a copy in fp32, apart from the one that the encoder computes with.
            fragments.safe_set_full_fp32_param(parameter, value)
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                parameter.copy_(value)
        else:
            fragments.safe_set_full_optimizer_state(parameter, value, part)

    def start_moments(self, steps: int) -> None:
        zero = self._engine.optimizer
        if not self._stage:
            super().start_moments(steps)
        elif self._stage == 3:
            zero_moments(self.optimizer, zero.fp32_partitioned_groups_flat, steps)
        else:
            zero_moments(self.optimizer, zero.single_partition_of_fp32_groups, steps)
            zero._lazy_init_hp_params_optimizer_state()


def deepspeed_config(setup: Setup, encoder: ClauseEncoder) -> dict[str, Any]:
    # The default buckets hold 500 million numbers each, whatever the size of the model.
    bucket = min(BUCKET_ELEMENTS, sum(parameter.numel() for parameter in encoder.parameters()))
    zero: dict[str, Any] = {"stage": setup.zero_stage, "reduce_bucket_size": bucket}
    if setup.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": setup.on_gpu}
    bf16 = setup.precision == "bf16"
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": setup.accumulation,
        "gradient_clipping": MAX_GRADIENT_NORM,
        # The check costs a tenth of a step, and the loop stops a diverged run by itself.
        "bf16": {"enabled": bf16 and bool(setup.zero_stage), "check_grad_overflow": False},
        "torch_autocast": {"enabled": bf16 and not setup.zero_stage, "dtype": "bfloat16"},
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }
