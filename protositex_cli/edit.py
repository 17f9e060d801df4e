"""`protositex edit`."""

import argparse
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from protositex.data.documents import Columns
from protositex.errors import UserError
from protositex_cli import options
from tracking.locations import local_model, local_path, place_of

if TYPE_CHECKING:
    from rich.console import Console

    from protositex.classifier import Classifier
    from protositex.places import Place


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_location(parser)
    parser.add_argument("edits", metavar="EDITS", help="a YAML or JSON file of edits")
    parser.add_argument("--out", metavar="DIR", required=True, help="the new model's folder")
    parser.add_argument(
        "--data",
        metavar="FILE",
        help="labelled documents, on which to refit what changed and to compare the two models",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is in --out")
    parser.add_argument("--device", help="`cpu`, `cuda` or `cuda:N` (default: a GPU if visible)")
    options.add_fields(parser, Columns)


def run(arguments: argparse.Namespace) -> None:
    from protositex.editing.request import read_edits
    from protositex_cli.terminal import make_console, printable, show_log_messages

    show_log_messages(make_console(stderr=True))
    out = _checked_output(arguments)
    edits = read_edits(local_path(arguments.edits))
    data = local_path(arguments.data) if arguments.data else None

    from protositex.description import DESCRIPTION
    from protositex.editing.applying import edit
    from protositex.folder import load, save

    source = load(local_model(arguments.model), arguments.device)
    edited = edit(source, edits, data, Columns(**options.given_fields(arguments, Columns)))
    with out.writing(last=DESCRIPTION) as path:
        save(edited, path)
    console = make_console()
    _show_changes(console, source, edited)
    console.print(printable(f"The edited model is in {out}"), soft_wrap=True)


def _checked_output(arguments: argparse.Namespace) -> "Place":
    from protositex.description import DESCRIPTION, HEAD

    out = place_of(arguments.out)
    target = PurePath(str(out))
    for given in filter(None, [arguments.model, arguments.edits, arguments.data]):
        if given.startswith("models:/"):
            continue
        place = place_of(given)
        # A run's `model` may be a link to somewhere else.
        for path in (PurePath(str(one)) for one in (place, place_of(str(place / "model")))):
            if target.is_relative_to(path) or path.is_relative_to(target):
                raise UserError(f"--out {out} would write over, or into, {given}. Choose another.")
    if (out / DESCRIPTION).exists() and (out / HEAD).exists():
        if not arguments.overwrite:
            raise UserError(f"{out} holds a model. Pass --overwrite to replace it.")
    elif out.children():
        raise UserError(f"{out} holds other files. Name a new or empty folder as --out.")
    return out


def _show_changes(console: "Console", source: "Classifier", edited: "Classifier") -> None:
    from protositex_cli.terminal import printable
    from protositex_cli.views import prototype_view

    entry = edited.edits.history[-1]
    before = {one.id: (one.name, one.exemplars) for one in source.prototypes}
    for one in edited.prototypes:
        if before.get(one.id) != (one.name, one.exemplars):
            console.print(prototype_view(one))
    if entry["disable"]:
        console.print(printable(f"Disabled {', '.join(entry['disable'])}."))
    if entry["remove_exemplars"]:
        console.print(printable(f"Removed the text of {', '.join(entry['remove_exemplars'])}."))
    if "scores" in entry:
        _show_scores(console, entry)
    elif entry["changed"]:
        changed = ", ".join(entry["changed"])
        console.print(printable(f"Scores have changed for {changed}. --data would measure them."))


def _show_scores(console: "Console", entry: dict[str, Any]) -> None:
    from protositex_cli.terminal import printable
    from protositex_cli.views import measures_view

    before, after = entry["scores"]["before"], entry["scores"]["after"]
    # A label that this edit added is no longer unseen.
    columns = {"before": before | {"unseen_labels": []}, "after": after}
    console.print("", measures_view(columns), "")
    for label in entry["changed"]:
        if label not in after["per_label"]:
            console.print(printable(f"No document has {label}, so these scores leave it out."))
            continue
        old, new = (100 * one["per_label"].get(label, {"f1": 0})["f1"] for one in (before, after))
        console.print(printable(f"F1 of {label}: {old:.1f} before, {new:.1f} after."))
    if entry["refitted"]:
        console.print(
            printable(
                f"Refitted {', '.join(entry['refitted'])} on these same documents, so expect a "
                "little less on others."
            )
        )
