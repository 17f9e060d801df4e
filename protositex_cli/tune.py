"""`protositex tune`."""

import argparse

from protositex.errors import UserError
from protositex_cli import train


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trials", metavar="N", type=int, default=20, help="settings to try (default: 20)"
    )
    parser.add_argument("--space", metavar="F", help="a YAML file of more settings to search")
    parser.add_argument(
        "--parallel", metavar="N", type=int, help="trials at once (default: as many as fit)"
    )
    train.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    for flag in ("trials", "parallel"):
        if (number := getattr(arguments, flag)) is not None and number < 1:
            raise UserError(f"--{flag} cannot be {number}. Give 1 or more.")
    configure = train.configure(arguments)
    config = configure({})
    from protositex_cli.search_run import search_and_summarise

    search_and_summarise(arguments, config, configure)
