"""`protositex evaluate`."""

import argparse
from pathlib import Path

from protositex.data.documents import Columns
from protositex.storage import write_json
from protositex_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("file", metavar="FILE", type=Path, help="labelled documents")
    parser.add_argument("--out", metavar="F", type=Path, help="a .json file for the measures")
    options.add_fields(parser, Columns)


def run(arguments: argparse.Namespace) -> None:
    from protositex_cli.terminal import make_console, show_log_messages
    from protositex_cli.views import measures_view

    options.check_output(arguments.out, ".json", Path(arguments.model))
    show_log_messages(make_console(stderr=True))
    classifier, thresholds = options.load_model(arguments)
    columns = Columns(**options.given_fields(arguments, Columns))
    measures = classifier.evaluate(arguments.file, thresholds, columns)
    if arguments.out:
        write_json(arguments.out, measures)
    make_console().print(measures_view({arguments.file.name: measures}))
