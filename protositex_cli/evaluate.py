"""`protositex evaluate`."""

import argparse
from pathlib import Path
from typing import Any

from protositex.data.documents import Columns
from protositex.errors import UserError
from protositex.evaluation.names import LABELS_REREAD
from protositex.storage import whole_path
from protositex_cli import options
from tracking.locations import local_path, place_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("file", metavar="FILE", help="labelled documents: a path or an s3:// URI")
    parser.add_argument(
        "--out", metavar="F", type=options.location, help="a .json file for the measures"
    )
    parser.add_argument(
        "--training",
        metavar="FILE",
        help="the documents that the model was trained on, which exemplar agreement needs",
    )
    parser.add_argument(
        "--reread",
        metavar="N",
        type=int,
        default=LABELS_REREAD,
        help="measure sufficiency and comprehensiveness on at most N predicted labels; "
        "0 skips them. A pair model compares all labels on up to 20 N pairs (default: %(default)s)",
    )
    parser.add_argument(
        "--no-evidence", action="store_true", help="skip all evidence, prototype and link measures"
    )
    parser.add_argument(
        "--plot",
        metavar="F",
        type=options.location,
        help="a .png file for a pair model's reproduction accuracy, by confidence and by K",
    )
    options.add_fields(parser, Columns)


def run(arguments: argparse.Namespace) -> None:
    from protositex.data.reading import read_documents
    from protositex.data.spelling import respelt
    from protositex.evaluation.evaluate import evaluate
    from protositex_cli.terminal import make_console, show_log_messages
    from protositex_cli.views import measures_view

    if arguments.reread < 0:
        raise UserError(f"--reread is {arguments.reread}. Give a count, or 0 to skip rereading.")
    for source in filter(None, (arguments.model, arguments.file, arguments.training)):
        options.check_output(arguments.out, ".json", Path(source))
    if arguments.plot and Path(arguments.plot).suffix.lower() != ".png":
        raise UserError(
            f"--plot must name a file that ends in .png, and {arguments.plot} does not."
        )
    show_log_messages(make_console(stderr=True))
    columns = Columns(**options.given_fields(arguments, Columns))
    gold = read_documents(local_path(arguments.file), columns)
    training = read_documents(local_path(arguments.training), columns) if arguments.training else []
    classifier, thresholds = options.load_model(arguments)
    gold, training = (respelt(own, classifier.labels) for own in (gold, training))
    cutoffs, evidence = classifier.cutoffs(thresholds), not arguments.no_evidence
    if arguments.plot and not (classifier.spec.pair and evidence):
        raise UserError("--plot needs the links of a pair model. Leave it, or --no-evidence, out.")
    measures = evaluate(classifier, gold, cutoffs, evidence, training, arguments.reread)
    if arguments.out:
        place_of(str(arguments.out)).write_json(measures)
    make_console().print(measures_view({Path(arguments.file).name: measures}))
    if arguments.plot:
        _write_plot(measures["links"], str(arguments.plot))


def _write_plot(links: list[dict[str, Any]], out: str) -> None:
    from protositex.pair.plots import plot_reproduction

    if not links:
        raise UserError("no label was predicted over another, so there is nothing to plot.")
    with place_of(out).writing() as path, whole_path(path) as partial:
        plot_reproduction(links).savefig(partial, format="png")
