"""`protositex name`."""

import argparse

from protositex.llm.endpoint import Endpoint
from protositex_cli import options
from protositex_cli.outputs import model_output
from tracking.locations import local_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_location(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="the named model's folder")
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is in --out")
    parser.add_argument(
        "--replace-names", action="store_true", help="replace the names that edits gave, too"
    )
    options.add_fields(parser, Endpoint)


def run(arguments: argparse.Namespace) -> None:
    endpoint = Endpoint(**options.given_fields(arguments, Endpoint))
    out = model_output(arguments.out, [arguments.model], arguments.overwrite)

    from protositex.description import DESCRIPTION
    from protositex.llm.naming import name_prototypes
    from protositex_cli.llm_display import request_progress, show_failures
    from protositex_cli.terminal import make_console, printable
    from protositex_cli.views import prototype_view

    model = local_model(arguments.model)
    with request_progress() as progress, out.writing(last=DESCRIPTION) as path:
        result = name_prototypes(model, path, endpoint, arguments.replace_names, progress)
    console = make_console()
    for prototype in result.prototypes:
        console.print(prototype_view(prototype))
    show_failures(
        result.failures, "They keep their names. Run this with --overwrite to retry only them."
    )
    if kept := [one.id for one in result.prototypes if one.renamed]:
        line = f"Kept the names that edits gave to {', '.join(kept)}. See --replace-names."
        console.print(printable(line), soft_wrap=True)
    console.print(printable(f"The named model is in {out}"), soft_wrap=True)
