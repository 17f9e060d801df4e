"""`protositex submit`."""

import argparse
import re
import shlex
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from protositex.environment import trusting_remote_code
from protositex.errors import UserError
from protositex_cli.terminal import make_console, printable, show_log_messages

if TYPE_CHECKING:
    from ray.job_submission import JobDetails, JobSubmissionClient

    from protositex_cli.job_command import Command
    from ray_jobs.preflight import Needs

COLOURS = re.compile("\x1b\\[[0-9;]*m")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --address URL [options] -- COMMAND..."
    parser.add_argument(
        "--address", metavar="URL", required=True, help="Ray's dashboard: http://127.0.0.1:8265"
    )
    parser.add_argument(
        "--staging",
        metavar="DIR",
        help="where local inputs are copied to (default: `staged`, in or beside --out)",
    )
    parser.add_argument(
        "--shared",
        metavar="DIR",
        type=Path,
        action="append",
        default=[],
        help="a folder that every node mounts: what is in it is not copied; may be repeated",
    )
    parser.add_argument(
        "--cluster-settings",
        action="store_true",
        help="use the cluster's own S3 endpoint and MLflow server, and not this shell's",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--detach", action="store_true", help="print the job's id, and return")
    action.add_argument("--status", metavar="JOB", help="print a job's status")
    action.add_argument("--logs", metavar="JOB", help="follow a job, and end with its exit code")
    action.add_argument("--stop", metavar="JOB", help="stop a job; submitted again, it resumes")
    parser.add_argument(
        "command",
        metavar="COMMAND",
        nargs=argparse.REMAINDER,
        help="train, tune, predict or explain, with its arguments",
    )


def run(arguments: argparse.Namespace) -> None:
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if bool(words) == bool(arguments.status or arguments.logs or arguments.stop):
        raise UserError("give either a command after `--`, or --status, --logs or --stop.")
    from protositex_cli.job_command import parse_command
    from ray_jobs import submit

    command = parse_command(words) if words else None
    show_log_messages(make_console(stderr=True))
    with submit.jobs_client(arguments.address) as client:
        if arguments.status:
            print(_status(submit.details(client, arguments.status)))
        elif arguments.stop:
            print(_status(submit.stop(client, arguments.stop)))
        elif command is None:
            _follow(client, arguments.logs, arguments.address)
        elif arguments.detach:
            print(_start(client, command, arguments))
        else:
            _follow(client, _start(client, command, arguments), arguments.address)


def _start(client: JobSubmissionClient, command: Command, arguments: argparse.Namespace) -> str:
    from protositex_cli.job_command import TRUST, stage_command
    from ray_jobs import submit
    from ray_jobs.job_settings import job_environment

    env, withheld = job_environment(with_servers=not arguments.cluster_settings)
    with trusting_remote_code(TRUST in command.given):
        words, needs = stage_command(command, arguments.staging, arguments.shared)
    needs.variables = withheld
    _say("Checking that the cluster can reach what the job needs.")
    with _witness(needs, arguments.shared) as needs.witness:
        _check(client, needs, env)
    job = submit.start(client, command.name, ["protositex_cli", *words], env)
    _say(f"Submitted the job {job}.")
    return job


@contextmanager
def _witness(needs: Needs, shared: list[Path]) -> Iterator[str | None]:
    """Without one, each node would make the folder on its own disk, and results would be lost."""
    from protositex_cli.job_command import is_local

    if not is_local(needs.out_folder, shared):
        yield None
        return
    path = Path(needs.out_folder) / f".protositex-witness-{uuid.uuid4().hex}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    try:
        yield str(path)
    finally:
        path.unlink()


def _check(client: JobSubmissionClient, needs: Needs, env: dict[str, str]) -> None:
    from ray_jobs import preflight, submit

    words = [preflight.__name__, needs.model_dump_json()]
    job = submit.start(client, "check", words, env | preflight.IMPATIENT)
    ended = submit.wait_for_end(client, job)
    verdict = preflight.read_verdict(client.get_job_logs(job))
    if verdict is None:
        raise UserError(
            "the cluster could not run the check. Start Ray on each node with `python` on the "
            "PATH, from an environment that has ProtoSiTex's dependencies.\n"
            f"{COLOURS.sub('', ended.message or '')}"
        )
    if verdict.problem:
        raise UserError(f"the job was not started: {verdict.problem}")
    for note in verdict.notes:
        _say(note)


def _follow(client: JobSubmissionClient, job: str, address: str) -> None:
    from ray_jobs import submit

    def show(text: str) -> None:
        print(printable(COLOURS.sub("", text)), end="", flush=True)

    try:
        ended = submit.follow(client, job, show)
    except KeyboardInterrupt:
        again = shlex.join(["protositex", "submit", "--address", address])
        _say(f"The job goes on.\n  {again} --logs {job}\n  {again} --stop {job}")
        raise
    if code := submit.exit_code(ended):
        _say(f"The job {job} has ended: {_status(ended)}")
        sys.exit(code)


def _status(job: JobDetails) -> str:
    status = str(job.status.value)
    if job.driver_exit_code:
        return f"{status} with exit code {job.driver_exit_code}"
    # Ray's message is the only trace of a job that never began, or that lost its node.
    return printable(f"{status}: {job.message}") if status == "FAILED" else status


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
