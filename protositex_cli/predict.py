"""`protositex predict`."""

import argparse

from protositex_cli import scoring


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scoring.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    scoring.run(arguments, explaining=False)
