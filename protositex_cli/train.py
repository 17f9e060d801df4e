"""`protositex train`."""

import argparse
from pathlib import Path

from protositex.training.config import Config, make_config
from protositex_cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", type=Path, help="a file, or a folder of train, validation and test"
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="the run's folder")
    parser.add_argument("--config", metavar="F", type=Path, help="a YAML file of settings")
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a finished model, or a run with other data or settings, in DIR",
    )
    parser.add_argument(
        "--resume-changed", action="store_true", help="resume although data or settings differ"
    )
    parser.add_argument(
        "--trust-checkpoint",
        action="store_true",
        help="resume from DeepSpeed checkpoints (pickles) that you did not write here",
    )
    options.add_fields(parser, Config)


def run(arguments: argparse.Namespace) -> None:
    config = make_config(options.given_fields(arguments, Config), arguments.config)
    from protositex_cli.training_run import train_and_summarise

    train_and_summarise(arguments, config)
