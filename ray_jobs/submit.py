"""Sends jobs through the Ray Jobs API, and follows and stops them."""

import asyncio
import logging
import os
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aiohttp import ClientError
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient
from requests import RequestException

from protositex.errors import UserError
from ray_jobs.cluster import no_proxy_for_loopback
from ray_jobs.job_settings import copy_code
from tracking.credentials import holds_secret

SECONDS_BETWEEN_LOOKS = 0.5
CHATTY_LOGGERS = ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk")


@contextmanager
def jobs_client(address: str) -> Iterator[JobSubmissionClient]:
    """Within the block, trouble with the connection or the token is a `UserError`."""
    if holds_secret(address) or not address.startswith(("http://", "https://")):
        raise UserError(
            "--address must be the dashboard's URL, such as http://127.0.0.1:8265, with no "
            "password in it. The token goes in RAY_AUTH_TOKEN."
        )
    # Ray lets RAY_ADDRESS overrule the address that it is given, and this overrules both.
    os.environ["RAY_API_SERVER_ADDRESS"] = address
    os.environ.update(no_proxy_for_loopback())
    for name in CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        yield JobSubmissionClient(address)
    except AuthenticationError:
        raise UserError(
            f"{address} needs the cluster's token, and got none or another. Put it in "
            "RAY_AUTH_TOKEN, or in the file that RAY_AUTH_TOKEN_PATH names."
        ) from None
    except (ConnectionError, RequestException, ClientError) as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise UserError(
            f"cannot reach Ray's dashboard at {address}. Check --address, and any tunnel to it. "
            "A job that has begun does not need this connection."
        ) from None
    except RuntimeError as error:
        # How Ray's client reports any other answer than the one that it expects.
        raise UserError(
            f"{address} did not answer as Ray's dashboard does: {error}\nCheck --address."
        ) from None


def start(client: JobSubmissionClient, name: str, words: list[str], env: dict[str, str]) -> str:
    """Starts `python -m WORDS...` on the head, with this installation's code. Gives its id."""
    with tempfile.TemporaryDirectory(prefix="protositex-") as folder:
        copy_code(Path(folder))
        return client.submit_job(
            # With `exec`, no shell stands between the command and the signal to stop.
            entrypoint=shlex.join(["exec", "python", "-m", *words]),
            submission_id=f"{name}-{uuid.uuid4().hex[:10]}",
            runtime_env={"working_dir": folder, "env_vars": env},
        )


def details(client: JobSubmissionClient, job: str) -> JobDetails:
    try:
        return client.get_job_info(job)
    except RuntimeError as error:
        if "status code 404" not in str(error):
            raise
        raise UserError(f"the cluster has no job {job!r}. Check the id and --address.") from None


def follow(client: JobSubmissionClient, job: str, show: Callable[[str], None]) -> JobDetails:
    """Shows the job's log from its start, until the job ends."""

    async def tail() -> None:
        async for text in client.tail_job_logs(job):
            show(text)

    details(client, job)
    # Ray reports a broken connection thus. The job's status tells whether it matters.
    with suppress(RuntimeError):
        asyncio.run(tail())
    if not (found := details(client, job)).status.is_terminal():
        raise ConnectionError
    return found


def stop(client: JobSubmissionClient, job: str) -> JobDetails:
    details(client, job)
    client.stop_job(job)
    return wait_for_end(client, job)


def wait_for_end(client: JobSubmissionClient, job: str) -> JobDetails:
    while not (found := details(client, job)).status.is_terminal():
        time.sleep(SECONDS_BETWEEN_LOOKS)
    return found


def exit_code(job: JobDetails) -> int:
    """As a shell would give it. A job that was stopped, or never began, has failed."""
    if job.status == JobStatus.SUCCEEDED:
        return 0
    code = job.driver_exit_code or 1
    return code if code > 0 else 128 - code
