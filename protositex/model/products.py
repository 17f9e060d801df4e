"""A layer's matrix products, by the fastest operator for the device. Few have a gradient."""

import torch
from torch import Tensor
from torch.nn import functional

# On AMD's processors, PyTorch's usual library leaves AVX-512 unused, and runs at half the speed.
PREFERS_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _suits_onednn(states):
        return _onednn(states, weight, bias, "none", "")
    return functional.linear(states, weight, bias)


def linear_and_gelu(states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _suits_onednn(states):
        return _onednn(states, weight, bias, "gelu", "none")
    # On a GPU, the fused GELU is good for bf16 only.
    exact_enough = states.dtype == torch.bfloat16 or not states.is_cuda
    if exact_enough and not torch.is_grad_enabled():
        return torch._addmm_activation(bias, states, weight.T, use_gelu=True)
    return functional.gelu(functional.linear(states, weight, bias))


def _suits_onednn(states: Tensor) -> bool:
    is_plain = states.is_cpu and states.dtype == torch.float32
    return PREFERS_ONEDNN and is_plain and not torch.is_grad_enabled()


def _onednn(states: Tensor, weight: Tensor, bias: Tensor, then: str, approximation: str) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(
        states, weight, bias, then, [], approximation
    )
    return output
