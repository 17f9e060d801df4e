"""Flags that several commands share, and flags derived from the fields of a config."""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from pydantic import BaseModel

from protositex.errors import UserError
from protositex_cli import pair_options
from tracking.locations import local_model
from tracking.s3 import is_s3

if TYPE_CHECKING:
    from protositex.classifier import Classifier, Thresholds


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def choices_of(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for part in get_args(annotation) for choice in choices_of(part))


def add_fields(
    parser: argparse.ArgumentParser, model: type[BaseModel], names: Iterable[str] | None = None
) -> None:
    """A flag for each field. One that is not given stays unset, and so overrides nothing."""
    group = parser.add_argument_group("settings")
    for name in names or model.model_fields:
        field = model.model_fields[name]
        default = (
            ",".join(map(str, field.default)) if type(field.default) is tuple else field.default
        )
        text = f"{field.description}" + ("" if default is None else f" Default: {default}.")
        extra: dict[str, Any] = {"choices": choices_of(field.annotation) or None}
        if field.annotation is bool:
            extra = {"action": argparse.BooleanOptionalAction}
        elif not extra["choices"]:
            extra = {"metavar": "X"}
        group.add_argument(flag_of(name), default=argparse.SUPPRESS, help=text, **extra)


def given_fields(arguments: argparse.Namespace, model: type[BaseModel]) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in model.model_fields}


def add_model_location(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a model folder, an s3:// URI or models:/NAME@ALIAS"
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="`cpu`, `cuda` or `cuda:N` (default: a GPU if visible)")


def add_model(parser: argparse.ArgumentParser) -> None:
    add_model_location(parser)
    add_device(parser)
    parser.add_argument(
        "--precision", choices=["fp32", "bf16"], help="default: fp32 on a CPU, bf16 on a GPU"
    )
    parser.add_argument(
        "--threshold",
        action="append",
        metavar="[LABEL=]SCORE",
        help="replaces the fitted threshold of one label, or of all; may be repeated",
    )
    pair_options.add_arguments(parser)


def load_model(arguments: argparse.Namespace) -> tuple[Classifier, Thresholds]:
    from protositex.folder import load

    classifier = load(local_model(arguments.model), arguments.device, arguments.precision)
    classifier = pair_options.adapted(classifier, arguments)
    thresholds: dict[str, float] = {}
    # Those for all labels come first, so that one for a named label wins.
    for entry in sorted(arguments.threshold or [], key=lambda entry: "=" in entry):
        label, _, score = entry.rpartition("=")
        try:
            thresholds |= dict.fromkeys([label] if label else classifier.labels, float(score))
        except ValueError:
            raise UserError(f"cannot read --threshold {entry}. Write 0.4, or food=0.4.") from None
    return classifier, thresholds or None


def location(text: str) -> Path | str:
    """A path, or an `s3://` URI, which `Path` would spoil."""
    if "://" in text and not is_s3(text):
        raise argparse.ArgumentTypeError("give a path, or a URI that begins with s3://")
    return text if is_s3(text) else Path(text)


def check_output(
    out: Path | str | None, suffixes: str | tuple[str, ...], source: Path | str | None
) -> str | None:
    """Gives the suffix. Refuses an output that would be mislabelled, or would destroy input."""
    if out is None:
        return None
    *others, last = allowed = (suffixes,) if isinstance(suffixes, str) else suffixes
    is_folder = str(out).count("/") < 3 if is_s3(out) else Path(out).is_dir()
    if (suffix := Path(out).suffix.lower()) not in allowed or is_folder:
        endings = f"{', '.join(others)} or {last}" if others else last
        raise UserError(f"--out must be a file whose name ends in {endings}, and {out} is not.")
    # As paths, two URIs compare just as well.
    if source and Path(source).resolve() in (Path(out).resolve(), Path(out).resolve().parent):
        raise UserError(f"--out {out} would write over, or into, the input. Choose another.")
    return suffix


def as_line(record: Any, escaped: bool = False) -> str:
    return json.dumps(record, ensure_ascii=escaped) + "\n"


def write_records(records: Iterable[Any], out: Path | str | None) -> None:
    if out:
        from ray_jobs.files import write_whole

        write_whole(map(as_line, records), out)
        return
    # On a terminal, escapes keep control characters in a text from taking effect.
    escaped = sys.stdout.isatty() or str(sys.stdout.encoding).lower() != "utf-8"
    sys.stdout.writelines(as_line(record, escaped) for record in records)
