"""Starts the fastest engine that suits a job. None changes what is computed, beyond rounding."""

import os
import shutil

import torch

from protositex.model.encoder import ClauseEncoder
from protositex.training.engine import CpuEngine, Engine
from protositex.training.graphed_engine import GraphedEngine
from protositex.training.job import Job
from protositex.training.optimizers import adamw

ENCODER_EPSILON = 1e-8
# A worker's tokens times the encoder's parameters, above which compiling wins its time back.
WORTH_COMPILING = 5e15
GRAPHS_VARIABLE = "PROTOSITEX_CUDA_GRAPHS"


def start_engine(encoder: ClauseEncoder, job: Job, mean_tokens: float) -> Engine:
    setup, recomputes = job.setup, job.config.activation_checkpointing
    if recomputes:
        encoder.recompute_activations()
    optimizer = adamw(encoder.parameters(), job.config.weight_decay, ENCODER_EPSILON)
    fixed_kernels = setup.precision == "bf16" and encoder.flashes(torch.bfloat16) and not recomputes
    tokens = job.plan.steps * job.plan.batch_size * mean_tokens / setup.workers
    encoder.compiled = (
        fixed_kernels
        and setup.zero_stage != 3
        and tokens * job.encoder_parameters > WORTH_COMPILING
        and _can_compile()
    )
    if setup.zero_stage is not None:
        from protositex.training.deepspeed_engine import DeepSpeedEngine

        return DeepSpeedEngine(encoder, optimizer, setup)
    if fixed_kernels and setup.accumulation == 1 and os.environ.get(GRAPHS_VARIABLE) != "0":
        return GraphedEngine(encoder, optimizer)
    return (Engine if setup.on_gpu else CpuEngine)(encoder, optimizer, setup.precision)


def _can_compile() -> bool:
    """Triton builds its launcher with a C compiler, which slim images lack."""
    return shutil.which(os.environ.get("CC", "gcc")) is not None
