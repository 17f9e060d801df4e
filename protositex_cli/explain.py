"""`protositex explain`."""

import argparse
import sys
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING, Any

from protositex.data.documents import Columns
from protositex.errors import UserError
from protositex_cli import batch, options, scoring
from tracking.locations import local_path

if TYPE_CHECKING:
    from protositex.classifier import Classifier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With --out F.html, the result is a page; it shows errors if FILE has labels."
    scoring.add_arguments(parser)
    parser.add_argument(
        "--versus",
        metavar="LABEL",
        help="also say why the predicted labels, and not this one (for a pair model, default: "
        "the runner-up)",
    )
    parser.add_argument(
        "--format",
        choices=["text", "jsonl"],
        help="how to print without --out (default: text on a terminal, else jsonl)",
    )
    label_fields = [name for name in Columns.model_fields if name not in scoring.TEXT_FIELDS]
    options.add_fields(parser, Columns, label_fields)


def run(arguments: argparse.Namespace) -> None:
    suffix = options.check_output(arguments.out, (*batch.SUFFIXES, ".html"), arguments.file)
    if suffix == ".html" and not arguments.workers:
        _write_page(arguments)
        return
    as_text = arguments.format == "text" if arguments.format else sys.stdout.isatty()
    scoring.run(arguments, explaining=True, show=_show if as_text else None)


def _show(classifier: Classifier, records: Iterable[Any]) -> None:
    from protositex_cli.terminal import make_console
    from protositex_cli.views import explanation_view

    console = make_console()
    for record in records:
        console.print(explanation_view(record, classifier.labels), "")


def _write_page(arguments: argparse.Namespace) -> None:
    from protositex.reports.explanations import MOST_DOCUMENTS, explanations_page
    from protositex.reports.gold import read_gold
    from protositex_cli.terminal import counted, make_console, show_log_messages
    from ray_jobs.files import write_whole

    if arguments.top_k is not None:
        raise UserError("a page needs the scores of all labels. Leave --top-k out.")
    show_log_messages(make_console(stderr=True))
    # The file is read twice, for its texts and for its labels, but fetched once.
    file = arguments.file and local_path(str(arguments.file))
    source = scoring.Input(file, arguments)
    documents = list(islice(source.documents(), MOST_DOCUMENTS + 1))
    if len(documents) > MOST_DOCUMENTS:
        raise UserError(
            f"a page holds up to {MOST_DOCUMENTS:,} documents, and {arguments.file} has more. "
            "Explain a part of it, or write a table."
        )
    classifier, thresholds = options.load_model(arguments)
    records = classifier.stream_explanations(documents, thresholds, arguments.versus)
    gold = read_gold(file, source.columns, classifier.labels) if file else None
    write_whole([explanations_page(counted(records), classifier.labels, gold)], arguments.out)
