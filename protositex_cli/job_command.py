"""Turns a command line that names this machine's files into one that a cluster can run."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from protositex.environment import remote_code_is_trusted
from protositex.errors import UserError
from protositex.places import Place
from protositex.training.settings import read_settings
from protositex_cli import batch, main, train
from ray_jobs import staging
from ray_jobs.preflight import Needs
from tracking.credentials import holds_secret
from tracking.locations import local_path, place_of, temporary_folder
from tracking.s3 import is_s3

TRAINING = ("train", "tune")
TRUST = "--trust-remote-code"
SCORING = ("predict", "explain")
# The arguments that name an input, as `--help` shows them.
INPUTS: dict[str, Callable[[Path, Place], str]] = {
    "DATA": staging.stage_splits,
    "FILE": staging.stage_texts,
    "--config": staging.stage_file,
    "--descriptions": staging.stage_file,
    "--space": staging.stage_file,
    "MODEL": staging.stage_model,
    "--from": staging.stage_model,
    "--encoder": staging.stage_encoder,
}


@dataclass(frozen=True)
class Command:
    name: str
    given: dict[str, Any]
    """Each positional argument by its metavar, and each flag. A switch's value is None."""

    def words(self) -> list[str]:
        words = [self.name, *(value for key, value in self.given.items() if key[0] != "-")]
        for flag, value in sorted(self.given.items()):
            if flag[0] == "-":
                values = value if isinstance(value, list) else [value]
                words += [flag if one is None else f"{flag}={one}" for one in values]
        return words


def parse_command(words: list[str]) -> Command:
    """Finds here, and at once, the mistakes that the command line and its config file show."""
    name = words[0]
    if name not in TRAINING + SCORING:
        raise UserError(f"a job is one of {', '.join(TRAINING + SCORING)}, and not {name!r}.")
    for word in words:
        _refuse_secret(word.partition("=")[2] if word.startswith("-") else word)
    arguments = main.parse(words)
    given = _as_given(name, words[1:])
    if name in SCORING:
        batch.check_arguments(arguments)
        return Command(name, {"--workers": batch.ALL} | given)
    config = train.configure(arguments)({})
    # Either may come from the config file. A model to start from has its encoder in it.
    source = {"--from": config.start_from} if config.start_from else {"--encoder": config.encoder}
    _refuse_secret(*source.values())
    if config.descriptions:
        # The config file may name a file of them, which only this machine has.
        given["--descriptions"] = _as_file(config.descriptions, "descriptions.yaml")
    return Command(name, given | source)


def stage_command(
    command: Command, staging_folder: str | None, shared: list[Path]
) -> tuple[list[str], Needs]:
    """Copies the local inputs. Gives the job's words, and what the cluster must reach for it."""
    _refuse_secret(staging_folder or "")
    given = command.given | {"--out": _absolute(command.given["--out"])}
    out_folder = given["--out"]
    if command.name in SCORING:
        out_folder = out_folder.rpartition("/")[0] or "/"
    target = place_of(staging_folder) if staging_folder else place_of(out_folder) / "staged"
    needs = Needs(out_folder=out_folder, tracker=command.name in TRAINING)

    def reachable(key: str, location: str) -> str:
        on_hub = key == "--encoder" and _is_hub_name(location)
        staged = on_hub or is_local(location, shared)
        needs.reads.append(INPUTS[key](Path(location), target) if staged else _absolute(location))
        return needs.reads[-1]

    if "--space" in given:
        given["--space"] = _with_encoders(given["--space"], partial(reachable, "--encoder"))
    given |= {key: reachable(key, given[key]) for key in INPUTS if key in given}
    if remote_code_is_trusted():
        given[TRUST] = None
    return Command(command.name, given).words(), needs


def is_local(location: str, shared: list[Path]) -> bool:
    if _is_uri(location):
        return False
    return not any(Path(_absolute(location)).is_relative_to(_absolute(str(one))) for one in shared)


def _as_given(name: str, words: list[str]) -> dict[str, Any]:
    """Parses with the command's own parser, but leaves the values as they were written."""
    parser = argparse.ArgumentParser(add_help=False)
    import_module(f"protositex_cli.{name}").add_arguments(parser)
    main.add_trust(parser)
    for action in parser._actions:
        action.type = action.choices = action.default = None
    values = vars(parser.parse_args(words))
    given = {}
    for action in parser._actions:
        if (value := values[action.dest]) is None:
            continue
        if action.nargs != 0:
            given[(action.option_strings or [str(action.metavar)])[0]] = value
        else:
            # The last name of a switch that has two is its `--no-` form.
            given[action.option_strings[0 if value else -1]] = None
    return given


def _with_encoders(location: str, reachable: Callable[[str], str]) -> str:
    """The space itself or, if it lists encoders, a copy that names them as the cluster must."""
    space = read_settings(local_path(location))
    if not isinstance(space.get("encoder"), list):
        return location
    for encoder in space["encoder"]:
        _refuse_secret(str(encoder))
    space["encoder"] = [reachable(str(encoder)) for encoder in space["encoder"]]
    return _as_file(space, "space.yaml")


def _as_file(content: dict[str, Any], name: str) -> str:
    path = temporary_folder() / name
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return str(path)


def _refuse_secret(text: str) -> None:
    if holds_secret(text):
        raise UserError(
            "a URI in the command seems to hold a password, which all users of the cluster could "
            "read. Take it out, and give the nodes their own AWS_* settings."
        )


def _is_uri(location: str) -> bool:
    return is_s3(location) or location.startswith("models:/")


def _is_hub_name(location: str) -> bool:
    return not (_is_uri(location) or Path(location).is_absolute() or Path(location).is_dir())


def _absolute(location: str) -> str:
    if _is_uri(location):
        return location.rstrip("/")
    if "://" in location:
        raise UserError(f"{location} is neither a path nor an s3:// URI. Give one of those.")
    # Links stay, since the nodes may mount the same path from elsewhere.
    return os.path.abspath(location)  # noqa: PTH100
