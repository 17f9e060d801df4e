"""What the benchmark commands share: their flags, their errors, and how they write results."""

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from protositex.errors import UserError
from protositex.storage import whole_file, write_json
from protositex_cli.main import QUIET_HUB
from protositex_cli.terminal import printable


def exit_after(main: Callable[[Sequence[str]], None]) -> NoReturn:
    for name, value in QUIET_HUB.items():
        os.environ.setdefault(name, value)
    # A scheduler's request to stop is treated like Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main(sys.argv[1:])
    except (UserError, OSError) as error:
        sys.exit(f"benchmarks: {printable(str(error))}")
    except KeyboardInterrupt:
        say("benchmarks: interrupted.")
        sys.exit(128 + signal.SIGINT)
    sys.exit(0)


def say(sentence: str) -> None:
    print(printable(sentence), file=sys.stderr, flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds the sets")
    parser.add_argument("--test", action="store_true", help="measure on test, not on validation")
    return parser


def make_model_parser(description: str | None) -> argparse.ArgumentParser:
    """For a command that measures a finished model on one set."""
    parser = make_parser(description)
    parser.add_argument("model", type=Path, help="a model with prototypes")
    parser.add_argument("--set", required=True, help="the name of the set that it was trained on")
    parser.add_argument("--out", type=Path, help="also write the figures to this JSON file")
    return parser


def split_of(arguments: argparse.Namespace) -> str:
    return "test" if arguments.test else "validation"


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(arguments: argparse.Namespace, table: str, figures: dict[str, Any]) -> None:
    print(f"{arguments.set}, {split_of(arguments)} split\n\n{table}")
    if arguments.out:
        write_json(arguments.out, {"set": arguments.set, "split": split_of(arguments), **figures})


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as file:
        file.write(text + "\n")
