"""`protositex prototypes`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from protositex.data.documents import Columns
from protositex.errors import UserError
from protositex_cli import options
from tracking.locations import local_model, local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_location(parser)
    parser.add_argument(
        "--out", metavar="F", type=options.location, help="a .json or .html file (default: print)"
    )
    parser.add_argument(
        "--data",
        metavar="DATA",
        help="training data, from which the .html page gets use, precision and stock phrases",
    )
    options.add_fields(parser, Columns)


def run(arguments: argparse.Namespace) -> None:
    from protositex.description import find_model, read_description, read_prototypes
    from protositex_cli.terminal import make_console, show_log_messages
    from protositex_cli.views import prototype_view
    from ray_jobs.files import write_whole

    suffix = options.check_output(arguments.out, (".json", ".html"), None)
    if arguments.data and suffix != ".html":
        raise UserError("--data adds to the page only. Pass --out with a name that ends in .html.")
    show_log_messages(make_console(stderr=True))
    folder = find_model(local_model(arguments.model))
    options.check_output(arguments.out, (".json", ".html"), folder)
    read_description(folder)  # Refuses a newer format.
    prototypes = read_prototypes(folder)
    if not prototypes:
        raise UserError(
            f"{arguments.model} has no prototypes: only the recipes default and paper do."
        )
    if suffix == ".html":
        write_whole([_page(arguments, folder)], arguments.out)
    elif suffix == ".json":
        records = [{k: v for k, v in asdict(one).items() if k != "row"} for one in prototypes]
        write_whole([json.dumps(records, ensure_ascii=False, indent=2), "\n"], arguments.out)
    else:
        console = make_console()
        for prototype in prototypes:
            console.print(prototype_view(prototype))


def _page(arguments: argparse.Namespace, folder: Path) -> str:
    if not arguments.data:
        from protositex.reports.cards import gallery_page

        return gallery_page(folder)
    from protositex.data.splits import read_splits
    from protositex.folder import load
    from protositex.reports.run import measured_gallery_page

    classifier = load(folder)
    # The model's keys put each row on the side that it was on in training.
    columns = Columns(**options.given_fields(arguments, Columns))
    data = local_path(arguments.data)
    splits = read_splits(data, columns, 0, seen=classifier.seen, known_labels=classifier.labels)
    return measured_gallery_page(classifier, splits.train, splits.validation)
