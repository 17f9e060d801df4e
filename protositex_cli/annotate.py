"""`protositex annotate`."""

import argparse
from collections import Counter

from protositex.data.documents import Columns
from protositex.llm.endpoint import Endpoint
from protositex.llm.settings import Annotating
from protositex_cli import options
from tracking.locations import local_path, place_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="labelled documents: a file, or a folder with a train split"
    )
    parser.add_argument(
        "--out", metavar="F", type=options.location, required=True, help="a .jsonl training file"
    )
    parser.add_argument(
        "--examples", metavar="FILE", help="rows with spans to show the LLM (default: DATA's own)"
    )
    parser.add_argument(
        "--report", metavar="F", type=options.location, help="a .json file for counts and agreement"
    )
    for settings in (Endpoint, Annotating, Columns):
        options.add_fields(parser, settings)


def run(arguments: argparse.Namespace) -> None:
    endpoint = Endpoint(**options.given_fields(arguments, Endpoint))
    settings = Annotating(**options.given_fields(arguments, Annotating))
    columns = Columns(**options.given_fields(arguments, Columns))
    for source in (arguments.data, arguments.examples):
        options.check_output(arguments.out, ".jsonl", source)
    options.check_output(arguments.report, ".json", None)

    from protositex.llm.annotation import annotate
    from protositex_cli.llm_display import agreement_view, request_progress, show_failures
    from protositex_cli.terminal import make_console, printable

    data = local_path(arguments.data)
    examples = local_path(arguments.examples) if arguments.examples else None
    with request_progress() as progress:
        result = annotate(data, endpoint, settings, examples, columns, progress)
    options.write_records(result.rows, arguments.out)
    counts = Counter(row["annotation"] for row in result.rows)
    if arguments.report:
        report = {"rows": counts, "failures": result.failures, "agreement": result.agreement}
        place_of(str(arguments.report)).write_json({"llm": endpoint.llm, **report})

    show_failures(
        result.failures, "They keep their document labels. Run this again to retry only them."
    )
    console = make_console()
    if result.agreement:
        console.print(agreement_view(result.agreement))
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    line = f"Wrote {len(result.rows)} rows to {arguments.out}. Their spans: {kinds}."
    console.print(printable(line), soft_wrap=True)
