"""Parses the command line and runs one command."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from protositex.environment import trusting_remote_code
from protositex.errors import UserError, suggest_nearest
from protositex.imports import collect_less_often
from protositex.shortages import enough_memory, room_for

# Each has a module of its name, with `add_arguments(parser)` and `run(arguments)`.
COMMANDS = {
    "check": "report what training would meet in the data, and any errors",
    "train": "train a model, or resume its training",
    "tune": "search the loss weights, or other settings, and keep the best model",
    "predict": "give each text its labels and scores",
    "explain": "predict, with the clauses and the exemplars behind each label",
    "evaluate": "measure a model on labelled documents",
    "prototypes": "list a model's prototypes with their exemplars",
    "edit": "rename, disable or add prototypes, in a copy of a model",
    "annotate": "ask an LLM which clauses carry each document's labels",
    "name": "ask an LLM to name a model's prototypes",
    "submit": "run train, tune, predict or explain as a job on a Ray cluster",
    "registry": "register models, and promote or roll back the champion",
}
QUIET_HUB = {"HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_SAFETENSORS_CONVERSION": "1"}


def main(argv: Sequence[str] | None = None) -> int:
    collect_less_often()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label may be in a script that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    for name, value in QUIET_HUB.items():
        os.environ.setdefault(name, value)
    try:
        arguments = parse(list(sys.argv[1:] if argv is None else argv))
        with (
            trusting_remote_code(arguments.trust_remote_code),
            room_for("a file"),
            enough_memory(
                "Free it, or pass --device cpu.", "Close other programs, or split the input."
            ),
        ):
            arguments.run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python must not flush to it on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        from protositex_cli.terminal import printable

        print(f"protositex: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("protositex: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def add_trust(parser: argparse.ArgumentParser, default: object = False) -> None:
    parser.add_argument(
        "--trust-remote-code",
        action="store_true",
        default=default,
        help="let an encoder run code of its own",
    )


def _flags_of(parser: argparse.ArgumentParser) -> list[str]:
    """With those of its actions, such as `registry promote`."""
    flags = list(parser._option_string_actions)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            flags += [flag for own in action.choices.values() for flag in _flags_of(own)]
    return flags


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="protositex", description="Train and use text classifiers that show their reasons."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    flags = ["--help"]
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = import_module(f"protositex_cli.{name}")
            module.add_arguments(command)
            add_trust(command)
            command.set_defaults(run=module.run)
            flags = _flags_of(command)
    arguments, unknown = parser.parse_known_args(argv)
    for word in unknown:
        if word.startswith("-"):
            flag = word.split("=")[0]
            raise UserError(f"there is no flag {flag}. {suggest_nearest(flag, flags)}")
    if unknown:
        raise UserError(f"did not expect {unknown[0]!r}. See protositex {argv[0]} --help.")
    return arguments
