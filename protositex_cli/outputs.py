"""Checks where a command is told to write, before it does any work."""

from collections.abc import Iterable

from protositex.errors import UserError
from protositex.places import Place, check_apart
from tracking.locations import place_of


def model_output(location: str, inputs: Iterable[str | None], overwrite: bool) -> Place:
    """Where a changed copy of a model goes, which must not touch what it is made from."""
    from protositex.description import is_model

    out = place_of(location)
    for given in filter(None, inputs):
        if given.startswith("models:/"):
            continue
        place = place_of(given)
        # A run's `model` may be a link to somewhere else.
        for source in (place, place_of(str(place / "model"))):
            check_apart(out, source)
    if is_model(out):
        if not overwrite:
            raise UserError(f"{out} holds a model. Pass --overwrite to replace it.")
    elif out.children():
        raise UserError(f"{out} holds other files. Name a new or empty folder as --out.")
    return out
