"""Checks where a command is told to write, before it does any work."""

from collections.abc import Iterable
from pathlib import Path, PurePath

from protositex.errors import UserError
from protositex.places import Place
from tracking.locations import place_of


def output_suffix(out: Path | str, *suffixes: str) -> str:
    suffix = Path(out).suffix.lower()
    if suffix not in suffixes:
        raise UserError(
            f"--out must be a file whose name ends in {' or '.join(suffixes)}, and {out} is not."
        )
    return suffix


def model_output(location: str, inputs: Iterable[str | None], overwrite: bool) -> Place:
    """Where a changed copy of a model goes, which must not touch what it is made from."""
    from protositex.training.run_folder import holds_model

    out = place_of(location)
    target = PurePath(str(out))
    for given in filter(None, inputs):
        if given.startswith("models:/"):
            continue
        place = place_of(given)
        # A run's `model` may be a link to somewhere else.
        for path in (PurePath(str(one)) for one in (place, place_of(str(place / "model")))):
            if target.is_relative_to(path) or path.is_relative_to(target):
                raise UserError(f"--out {out} would write over, or into, {given}. Choose another.")
    if holds_model(out):
        if not overwrite:
            raise UserError(f"{out} holds a model. Pass --overwrite to replace it.")
    elif out.children():
        raise UserError(f"{out} holds other files. Name a new or empty folder as --out.")
    return out
