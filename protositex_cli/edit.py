"""`protositex edit`."""

import argparse
from typing import TYPE_CHECKING, Any

from protositex.data.documents import Columns
from protositex_cli import options
from protositex_cli.outputs import model_output
from tracking.locations import local_model, local_path

if TYPE_CHECKING:
    from rich.console import Console

    from protositex.classifier import Classifier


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
    options.add_device(parser)
    options.add_fields(parser, Columns)


def run(arguments: argparse.Namespace) -> None:
    from protositex.editing.request import read_edits
    from protositex_cli.terminal import make_console, printable, show_log_messages

    show_log_messages(make_console(stderr=True))
    out = model_output(
        arguments.out, [arguments.model, arguments.edits, arguments.data], arguments.overwrite
    )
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


def _show_changes(console: Console, source: Classifier, edited: Classifier) -> None:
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


def _show_scores(console: Console, entry: dict[str, Any]) -> None:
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
