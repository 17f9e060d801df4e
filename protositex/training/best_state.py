"""The weights of a run's best evaluation, held in host memory where no checkpoint has them."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from protositex.model.layers import from_usual_parts, usual_parts
from protositex.training.engine import WEIGHTS
from protositex.training.learner import Learner

FILE = "best.safetensors"


class BestState:
    """Every worker holds all of it, and must take part in `hold` and `restore`."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.encoder: dict[str, Tensor] = {}
        self.head: dict[str, Tensor] = {}

    @property
    def is_held(self) -> bool:
        return bool(self.encoder)

    @torch.no_grad()
    def hold(self) -> None:
        engine = self.learner.engine
        for name, parameter in engine.encoder.named_parameters():
            weights = engine.whole(parameter, WEIGHTS)
            # Fresh memory takes several times longer to fill.
            if name not in self.encoder:
                self.encoder[name] = torch.empty(weights.shape)
            self.encoder[name].copy_(weights)
        self.head = {k: v.to("cpu", copy=True) for k, v in self.learner.head.state_dict().items()}

    def release(self) -> None:
        self.encoder, self.head = {}, {}

    def restore(self) -> None:
        engine = self.learner.engine
        for name, parameter in engine.encoder.named_parameters():
            engine.set_whole(parameter, WEIGHTS, self.encoder[name])
        self.learner.head.load_state_dict(self.head)
        self.release()

    def save(self, checkpoint: Path) -> None:
        if self.is_held:
            tensors = {
                f"encoder/{usual}": part
                for name, whole in self.encoder.items()
                for usual, part in usual_parts(self.learner.engine.encoder, name, whole).items()
            }
            tensors |= {f"head/{name}": tensor for name, tensor in self.head.items()}
            save_file(tensors, checkpoint / FILE)

    def load(self, checkpoint: Path) -> None:
        self.release()
        if not (checkpoint / FILE).exists():
            return
        saved: dict[str, dict[str, Tensor]] = {"encoder": {}, "head": {}}
        for key, tensor in load_file(checkpoint / FILE).items():
            owner, name = key.split("/", 1)
            # A copy, since the checkpoint that the file is in will be pruned.
            saved[owner][name] = tensor.clone()
        encoder, self.head = self.learner.engine.encoder, saved["head"]
        for name, _ in encoder.named_parameters():
            self.encoder[name] = from_usual_parts(encoder, name, saved["encoder"].pop)
