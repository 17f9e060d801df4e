"""The encoder's training state as safetensors files, one from each worker.

Each tensor is stored whole, in fp32 and by its usual name, so any engine, on any number of
workers, can load it. DeepSpeed's own checkpoints are pickles, and fit only the number of workers
that wrote them.
"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from protositex.model.layers import from_usual_parts, usual_parts
from protositex.training.engine import PARTS, Engine
from protositex.training.team import Team


def save_engine(engine: Engine, team: Team, folder: Path) -> None:
    own: dict[str, Tensor] = {}
    for number, (name, parameter) in enumerate(engine.encoder.named_parameters()):
        for part in PARTS:
            # Every worker takes part in putting a tensor together, and one of them keeps it.
            whole = engine.whole(parameter, part)
            if number % team.size == team.rank:
                parts = usual_parts(engine.encoder, name, whole.detach().cpu().contiguous())
                own |= {f"{part}/{usual}": value for usual, value in parts.items()}
    save_file(own, folder / f"encoder-{team.rank}.safetensors")


def load_engine(engine: Engine, folder: Path, steps: int) -> None:
    engine.start_moments(steps)
    with ExitStack() as stack:
        paths = folder.glob("encoder-*.safetensors")
        files = [stack.enter_context(safe_open(path, "pt")) for path in paths]
        file_of = {key: file for file in files for key in file.keys()}  # noqa: SIM118

        def read(part: str, usual: str) -> Tensor:
            tensor: Tensor = file_of[f"{part}/{usual}"].get_tensor(f"{part}/{usual}")
            return tensor

        for name, parameter in engine.encoder.named_parameters():
            for part in PARTS:
                whole = from_usual_parts(engine.encoder, name, partial(read, part))
                engine.set_whole(parameter, part, whole)
