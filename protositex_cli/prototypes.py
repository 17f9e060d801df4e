"""`protositex prototypes`."""

import argparse
from dataclasses import asdict
from pathlib import Path

from protositex.errors import UserError
from protositex.storage import write_json
from protositex_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model folder")
    parser.add_argument("--out", metavar="F", type=Path, help="a .json file (default: print)")


def run(arguments: argparse.Namespace) -> None:
    from protositex.description import find_model, read_description, read_prototypes
    from protositex_cli.terminal import make_console
    from protositex_cli.views import prototype_view

    folder = find_model(arguments.model)
    options.check_output(arguments.out, ".json", folder)
    read_description(folder)
    prototypes = read_prototypes(folder)
    if not prototypes:
        raise UserError(f"{folder} is a baseline and has no prototypes. Train another --recipe.")
    if arguments.out:
        records = [{k: v for k, v in asdict(one).items() if k != "row"} for one in prototypes]
        write_json(arguments.out, records)
        return
    console = make_console()
    for prototype in prototypes:
        console.print(prototype_view(prototype))
