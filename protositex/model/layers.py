"""The layer of BERT and its kin, for packed rows, with its sixteen tensors held as two.

DeepSpeed, the optimizer and autograd all pay for each tensor in each step. A state dict still
has the usual names, so any library can load a saved encoder.
"""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.activations import ACT2FN

from protositex.model.attention import Packing, attend
from protositex.model.dropout import dropout
from protositex.model.products import linear, linear_and_gelu

# Query, key, value, their merger, the feed-forward pair, and a norm after each half.
BERT_PARTS = (
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "intermediate.dense", "output.dense"),
    *("attention.output.LayerNorm", "output.LayerNorm"),
)
DISTILBERT_PARTS = (
    *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    *("attention.out_lin", "ffn.lin1", "ffn.lin2"),
    *("sa_layer_norm", "output_layer_norm"),
)


class FusedLayer(nn.Module):
    def __init__(self, layer: Any, config: Any) -> None:
        super().__init__()
        if config.model_type == "distilbert":
            parts, activation = DISTILBERT_PARTS, config.activation
            self.rates = (config.attention_dropout, 0.0, config.dropout)
        else:
            parts, activation = BERT_PARTS, config.hidden_act
            self.rates = (config.attention_probs_dropout_prob, *[config.hidden_dropout_prob] * 2)
        self.activation, self.is_gelu = ACT2FN[activation], activation == "gelu"
        self.heads, self.width = config.num_attention_heads, config.hidden_size
        self.inner = layer.get_submodule(parts[4]).out_features
        self.epsilon = layer.get_submodule(parts[-1]).eps
        names = {
            "matrices": [f"{part}.weight" for part in parts[:6]],
            "vectors": [f"{part}.bias" for part in parts] + [f"{one}.weight" for one in parts[6:]],
        }
        self.shapes = {
            own: {name: layer.get_parameter(name).shape for name in names[own]} for own in names
        }
        # Two dimensions and one, since that decides what weight decay applies to.
        self.matrices = nn.Parameter(self.join("matrices", layer.get_parameter))
        self.vectors = nn.Parameter(self.join("vectors", layer.get_parameter))

    def forward(self, states: Tensor, packing: Packing, compiled: bool = False) -> Tensor:
        """From `[tokens, width]` to the same, in the precision of `states`."""
        read = _compiled_read() if compiled else FusedLayer.read
        return read(self, states, packing)

    def read(self, states: Tensor, packing: Packing) -> Tensor:
        width, inner = self.width, self.inner
        rates = self.rates if self.training else (0.0, 0.0, 0.0)
        matrices, vectors = self.matrices.to(states.dtype), self.vectors.to(states.dtype)
        project, merge, widen, narrow = matrices.split([3 * width, width, inner, inner])
        project_bias, merge_bias, widen_bias, narrow_bias, *norms = vectors.split(
            [3 * width, width, inner, *[width] * 5]
        )
        first_shift, second_shift, first_scale, second_scale = norms

        projected = linear(states, project, project_bias)
        attended = attend(projected.view(-1, 3, self.heads, width // self.heads), packing, rates[0])
        change = dropout(linear(attended.flatten(1), merge, merge_bias), rates[1])
        states = self._norm(states + change, first_scale, first_shift)
        wide = self._widen(states, widen, widen_bias)
        change = dropout(linear(wide, narrow.view(width, inner), narrow_bias), rates[2])
        return self._norm(states + change, second_scale, second_shift)

    def _widen(self, states: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.is_gelu:
            return linear_and_gelu(states, weight, bias)
        wide: Tensor = self.activation(linear(states, weight, bias))
        return wide

    def _norm(self, states: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return functional.layer_norm(states, [self.width], scale, shift, self.epsilon)

    def split(self, own: str, whole: Tensor) -> dict[str, Tensor]:
        """Views, by their usual names, of a tensor that is shaped like the parameter `own`."""
        shapes = self.shapes[own]
        parts = whole.flatten().split([prod(shape) for shape in shapes.values()])
        return {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}

    def join(self, own: str, part_named: Callable[[str], Tensor]) -> Tensor:
        whole = torch.cat([part_named(name).detach().flatten() for name in self.shapes[own]])
        return whole.view(-1, self.width) if own == "matrices" else whole

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: Any) -> None:
        for own in self.shapes:
            for name, part in self.split(own, getattr(self, own).detach()).items():
                destination[prefix + name] = part

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for own in self.shapes:
            state_dict[prefix + own] = self.join(own, lambda name: state_dict.pop(prefix + name))
        super()._load_from_state_dict(state_dict, prefix, *rest)


@cache
def _compiled_read() -> Callable[[FusedLayer, Tensor, Packing], Tensor]:
    """One compilation serves every layer, and every length of row."""
    return torch.compile(FusedLayer.read, dynamic=True)


def layers_of(transformer: PreTrainedModel) -> nn.ModuleList:
    stack = "transformer" if transformer.config.model_type == "distilbert" else "encoder"
    layers: nn.ModuleList = getattr(transformer, stack).layer
    return layers


def fuse_layers(transformer: PreTrainedModel) -> None:
    """Afterwards the transformer can be saved and moved as before, but no longer called."""
    layers = layers_of(transformer)
    for number, layer in enumerate(layers):
        layers[number] = FusedLayer(layer, transformer.config).train(layer.training)


def usual_parts(model: nn.Module, name: str, whole: Tensor) -> dict[str, Tensor]:
    """A tensor that is shaped like the parameter `name`, as a state dict would have it."""
    path, _, own = name.rpartition(".")
    owner = model.get_submodule(path)
    if not isinstance(owner, FusedLayer):
        return {name: whole}
    return {f"{path}.{part}": value for part, value in owner.split(own, whole).items()}


def from_usual_parts(model: nn.Module, name: str, part_named: Callable[[str], Tensor]) -> Tensor:
    path, _, own = name.rpartition(".")
    owner = model.get_submodule(path)
    if not isinstance(owner, FusedLayer):
        return part_named(name)
    return owner.join(own, lambda part: part_named(f"{path}.{part}"))
