"""`protositex train`."""

import argparse
from collections.abc import Callable, Mapping
from typing import Any

from protositex.training.config import Config
from protositex.training.settings import make_config
from protositex_cli import options
from tracking.locations import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a file, or a folder of train, validation and test"
    )
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="the run's folder, which may be on s3://"
    )
    parser.add_argument("--config", metavar="F", help="a YAML file of settings")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a finished model, or a run with other data or settings, in DIR",
    )
    parser.add_argument(
        "--resume-changed", action="store_true", help="resume although data or settings differ"
    )
    parser.add_argument(
        "--from",
        dest="start_from",
        metavar="MODEL",
        default=argparse.SUPPRESS,
        help=Config.model_fields["start_from"].description,
    )
    options.add_fields(parser, Config, [key for key in Config.model_fields if key != "start_from"])


def configure(arguments: argparse.Namespace) -> Callable[[Mapping[str, Any]], Config]:
    """Gives the config of these arguments with some settings changed."""
    file = local_path(arguments.config) if arguments.config else None
    given = options.given_fields(arguments, Config)
    if "descriptions" in given:
        given["descriptions"] = local_path(given["descriptions"])
    return lambda changes: make_config({**given, **changes}, file)


def run(arguments: argparse.Namespace) -> None:
    config = configure(arguments)({})
    from protositex_cli.training_run import train_and_summarise

    train_and_summarise(arguments, config)
