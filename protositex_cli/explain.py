"""`protositex explain`."""

import argparse
import sys

from protositex_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_texts(parser)
    parser.add_argument(
        "--format",
        choices=["text", "jsonl"],
        help="how to print without --out (default: text on a terminal, else jsonl)",
    )


def run(arguments: argparse.Namespace) -> None:
    from protositex_cli.terminal import counted, make_console
    from protositex_cli.views import explanation_view

    documents = options.read_input(arguments)
    classifier, thresholds = options.load_model(arguments)
    records = classifier.stream_explanations(documents, thresholds)
    as_text = arguments.format == "text" if arguments.format else sys.stdout.isatty()
    if arguments.out or not as_text:
        options.write_records(counted(records) if arguments.out else records, arguments.out)
        return
    console = make_console()
    for record in records:
        console.print(explanation_view(record, classifier.labels), "")
