"""`protositex explain`."""

import argparse
import sys
from functools import partial
from itertools import islice

from protositex.data.documents import Columns
from protositex.errors import UserError
from protositex_cli import batch, options
from protositex_cli.outputs import output_suffix
from tracking.locations import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With --out F.html, the result is a page; it shows errors if FILE has labels."
    options.add_model(parser)
    options.add_texts(parser)
    parser.add_argument(
        "--versus", metavar="LABEL", help="also say why the predicted labels, and not this one"
    )
    parser.add_argument(
        "--format",
        choices=["text", "jsonl"],
        help="how to print without --out (default: text on a terminal, else jsonl)",
    )
    batch.add_arguments(parser)
    label_fields = [name for name in Columns.model_fields if name not in options.TEXT_COLUMNS]
    options.add_fields(parser, Columns, label_fields)


def run(arguments: argparse.Namespace) -> None:
    from protositex_cli.terminal import counted, make_console
    from protositex_cli.views import explanation_view

    if arguments.workers:
        from protositex.classifier import Classifier

        batch.run(arguments, partial(Classifier.stream_explanations, versus=arguments.versus))
        return
    if arguments.out and output_suffix(arguments.out, ".jsonl", ".html") == ".html":
        _write_page(arguments)
        return
    documents = options.read_input(arguments)
    classifier, thresholds = options.load_model(arguments)
    records = classifier.stream_explanations(documents, thresholds, arguments.versus)
    as_text = arguments.format == "text" if arguments.format else sys.stdout.isatty()
    if arguments.out or not as_text:
        options.write_records(counted(records) if arguments.out else records, arguments.out)
        return
    console = make_console()
    for record in records:
        console.print(explanation_view(record, classifier.labels), "")


def _write_page(arguments: argparse.Namespace) -> None:
    from protositex.reports.explanations import MOST_DOCUMENTS, explanations_page
    from protositex.reports.gold import read_gold
    from protositex_cli.terminal import counted, make_console, show_log_messages
    from ray_jobs.files import write_whole

    options.check_output(arguments.out, ".html", arguments.file)
    show_log_messages(make_console(stderr=True))
    # The file is read twice, for its texts and for its labels, but fetched once.
    file = arguments.file and local_path(str(arguments.file))
    texts = options.read_input(argparse.Namespace(**vars(arguments) | {"file": file, "out": None}))
    documents = list(islice(texts, MOST_DOCUMENTS + 1))
    if len(documents) > MOST_DOCUMENTS:
        raise UserError(
            f"a page holds up to {MOST_DOCUMENTS:,} documents, and {arguments.file} has more. "
            "Explain a part of it, or write to a .jsonl file."
        )
    classifier, thresholds = options.load_model(arguments)
    records = classifier.stream_explanations(documents, thresholds, arguments.versus)
    columns = Columns(**options.given_fields(arguments, Columns))
    gold = read_gold(file, columns, classifier.labels) if file else None
    write_whole([explanations_page(counted(records), classifier.labels, gold)], arguments.out)
