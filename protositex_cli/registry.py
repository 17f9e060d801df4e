"""`protositex registry`."""

import argparse
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from protositex.data.documents import Columns
from protositex.errors import UserError
from protositex.evaluation.names import parse_floors
from protositex_cli import options
from protositex_cli.main import add_trust
from tracking.locations import local_model, local_path
from tracking.rules import Rules

if TYPE_CHECKING:
    from rich.console import RenderableType

# Shown on standard error, as the tracker's own messages are.
logger = logging.getLogger("tracking")

REFUSED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, act: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.set_defaults(act=act)
        action.add_argument("--json", action="store_true", help="print the result as JSON")
        add_trust(action, default=argparse.SUPPRESS)
        return action

    register = add("register", _register, "add a model as a new version, and print its number")
    options.add_model_location(register)
    register.add_argument("--name", required=True, help="the registered model's name")
    register.add_argument("--description", metavar="TEXT", help="what is new in this version")

    promote = add(
        "promote",
        _promote,
        f"make a version the champion if the gates hold; a refusal exits with {REFUSED}",
    )
    rollback = add("rollback", _rollback, "give the alias back to the champion before this one")
    history = add("history", _history, "list who did what, when and why, with the scores")
    for action in (promote, rollback, history):
        action.add_argument("name", metavar="NAME", help="the registered model's name")
    _add_promotion(promote)
    rollback.add_argument("--to", metavar="VERSION", type=int, help="an earlier champion")
    history.add_argument("--entry", metavar="N", type=int, help="show that entry's comparison")
    for action in (promote, rollback):
        action.add_argument("--reason", metavar="TEXT", default="", help="why, for the history")
        action.add_argument("--by", metavar="WHO", help="for the history (default: your login)")


def _add_promotion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("version", metavar="VERSION", type=int, help="the candidate")
    parser.add_argument(
        "--data", metavar="FILE", required=True, help="labelled documents that neither has seen"
    )
    parser.add_argument(
        "--floor",
        action="append",
        default=[],
        metavar="MEASURE=SCORE",
        help="what the candidate must reach, such as sufficiency=95; may be repeated",
    )
    parser.add_argument(
        "--retire",
        action="append",
        default=[],
        metavar="LABEL",
        help="a label of the champion that the candidate may lack; may be repeated",
    )
    parser.add_argument(
        "--tolerance",
        metavar="POINTS",
        type=float,
        default=100 * Rules.tolerance,
        help="the largest drop in macro-F1 that may be put down to chance (default: %(default)g)",
    )
    parser.add_argument(
        "--most-seen",
        metavar="PERCENT",
        type=float,
        default=100 * Rules.most_seen,
        help="refuse if the models have seen more of FILE than this (default: %(default)g)",
    )
    parser.add_argument(
        "--training", metavar="FILE", help="the candidate's training data, for exemplar agreement"
    )
    parser.add_argument("--dry-run", action="store_true", help="compare, but change nothing")
    options.add_device(parser)
    options.add_fields(parser, Columns)


def run(arguments: argparse.Namespace) -> None:
    from protositex_cli.terminal import make_console, show_log_messages

    show_log_messages(make_console(stderr=True))
    arguments.act(arguments)


def _register(arguments: argparse.Namespace) -> None:
    from tracking.registration import check_name, register
    from tracking.store import shown_uri

    check_name(arguments.name)
    version = register(local_model(arguments.model), arguments.name, arguments.description)
    uri, run_id = f"models:/{version.name}/{version.version}", version.run_id or None
    link = f"It comes from the run {run_id}." if run_id else "Its training run is not there."
    logger.info("Registered %s at %s. %s", uri, shown_uri(), link)
    record = {"name": version.name, "version": int(version.version), "uri": uri, "run_id": run_id}
    _show(arguments, record, str(version.version))


def _promote(arguments: argparse.Namespace) -> None:
    from protositex.data.reading import read_documents
    from protositex_cli.registry_views import comparison_view

    for name in ("tolerance", "most_seen"):
        if not 0 <= getattr(arguments, name) <= 100:
            raise UserError(f"{options.flag_of(name)} must be from 0 to 100.")
    floors, retire = parse_floors(arguments.floor), tuple(arguments.retire)
    columns = Columns(**options.given_fields(arguments, Columns))
    documents = read_documents(local_path(arguments.data), columns)
    training = read_documents(local_path(arguments.training), columns) if arguments.training else []

    from tracking.promotion import promote

    record = promote(
        arguments.name,
        arguments.version,
        documents,
        Rules(floors, retire, arguments.tolerance / 100, arguments.most_seen / 100),
        source=arguments.data,
        training=training,
        by=arguments.by,
        reason=arguments.reason,
        dry_run=arguments.dry_run,
        device=arguments.device,
    )
    _show(arguments, record, comparison_view(record))
    if record["outcome"] == "refused":
        raise SystemExit(REFUSED)


def _rollback(arguments: argparse.Namespace) -> None:
    from tracking.history import rollback

    record = rollback(arguments.name, arguments.to, arguments.by, arguments.reason)
    _show(arguments, record, f"Rolled back: the champion is version {record['champion']} again.")


def _history(arguments: argparse.Namespace) -> None:
    from protositex_cli.registry_views import comparison_view, history_view
    from tracking.history import history

    record = history(arguments.name)
    if arguments.entry is None:
        _show(arguments, record, history_view(record))
        return
    event = {one["entry"]: one for one in record["events"]}.get(arguments.entry, {})
    if not event.get("comparison"):
        raise UserError(
            f"entry {arguments.entry} has no comparison. Name a promotion or a refusal."
        )
    comparison = event["comparison"] | {"outcome": event["action"]}
    _show(arguments, comparison, comparison_view(comparison))


def _show(arguments: argparse.Namespace, record: dict[str, Any], view: RenderableType) -> None:
    from protositex_cli.terminal import make_console

    if arguments.json:
        options.write_records([record], None)
    else:
        make_console().print(view)
