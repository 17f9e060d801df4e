"""Starts, resumes and ends MLflow runs, so that their status is true."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import psutil
from mlflow import MlflowClient
from mlflow.entities import Run

from protositex.errors import UserError
from protositex.training.job import Job
from tracking.courier import Courier
from tracking.credentials import failure_of, without_secrets
from tracking.recorder import Recorder
from tracking.store import open_experiment, shown_uri

logger = logging.getLogger(__name__)

SECONDS_OF_PATIENCE = 20
RUN_TAG = "protositex.run_id"
PARENT_TAG = "mlflow.parentRunId"
HOST_TAG = "protositex.host"
PROCESS_TAG = "protositex.process"


@contextmanager
def tracked(job: Job, reopen: bool = False) -> Iterator[Recorder]:
    """Records a job. One that was interrupted carries on in the MLflow run that it began.

    With `reopen`, so does one that had finished.
    """
    try:
        recorder = _begin(job, reopen)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"cannot record the run in MLflow at {shown_uri()}: {without_secrets(error)}\n"
            "Check MLFLOW_TRACKING_URI, or unset it to use the store on this machine."
        ) from error
    if recorder.already_finished:
        yield recorder
        recorder.courier.close(SECONDS_OF_PATIENCE)
        return
    try:
        yield recorder
        _log_outcome(recorder)
    except BaseException as error:
        _mark_ended(recorder, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise


def begin_trial(parent: Recorder, job: Job, tags: dict[str, str]) -> Recorder:
    client, experiment_id = parent.client, parent.experiment_id
    tags = {RUN_TAG: f"{job.run_id}-{job.trial}", PARENT_TAG: parent.run_id, **tags}
    found = _find(client, experiment_id, tags[RUN_TAG])
    run = found or client.create_run(experiment_id, None, tags, f"trial-{job.trial}")
    return _take_over(client, run, job, parent.courier)


def _begin(job: Job, reopen: bool) -> Recorder:
    client, experiment_id = open_experiment()
    _close_abandoned_runs(client, experiment_id)
    found = _find(client, experiment_id, job.run_id)
    finished = found and found.info.status == "FINISHED" and job.folder.holds_model_of(job.run_id)
    courier = Courier(probe=lambda: client.get_experiment(experiment_id))
    if found and finished and not reopen:
        return Recorder(client, found.info, job, courier, already_finished=True)
    run = found or client.create_run(
        experiment_id, None, {RUN_TAG: job.run_id}, job.folder.root.name
    )
    return _take_over(client, run, job, courier)


def _find(client: MlflowClient, experiment_id: str, run_id: str) -> Run | None:
    found = client.search_runs([experiment_id], f"tags.`{RUN_TAG}` = '{run_id}'")
    return found[0] if found else None


def _take_over(client: MlflowClient, run: Run, job: Job, courier: Courier) -> Recorder:
    client.set_tag(run.info.run_id, PROCESS_TAG, _process_mark(psutil.Process()))
    client.set_tag(run.info.run_id, HOST_TAG, socket.gethostname())
    client.update_run(run.info.run_id, status="RUNNING")
    recorder = Recorder(client, run.info, job, courier)
    recorder.log_settings(run.data.params)
    return recorder


def _log_outcome(recorder: Recorder) -> None:
    """The model is what the user came for, so a tracker that fails now fails nothing else."""
    saved = f"The model is saved in {recorder.job.folder.model}"
    if not recorder.courier.close(SECONDS_OF_PATIENCE):
        logger.info("%s. Waiting for MLflow to catch up.", saved)
        recorder.courier.close()
    if not (failure := recorder.courier.outage):
        failure = failure_of(recorder.log_model) or failure_of(lambda: _end(recorder, "FINISHED"))
    if failure:
        logger.warning(
            "%s, but MLflow did not take it: %s\nRun the same command again to record it; nothing "
            "will be retrained.",
            *(saved, failure),
        )


def _mark_ended(recorder: Recorder, status: str) -> None:
    """The reason for stopping matters more than a tracker that is slow, or has gone too."""
    recorder.courier.send(recorder.flush)
    recorder.courier.close(SECONDS_OF_PATIENCE)
    # The status must not queue behind an upload.
    last = Thread(target=failure_of, args=[lambda: _end(recorder, status)], daemon=True)
    last.start()
    last.join(SECONDS_OF_PATIENCE)


def _end(recorder: Recorder, status: str) -> None:
    recorder.client.set_terminated(recorder.run_id, status)


def _close_abandoned_runs(client: MlflowClient, experiment_id: str) -> None:
    """A process that is killed outright cannot say so. The next one on its host does."""
    for run in client.search_runs([experiment_id], "attributes.status = 'RUNNING'"):
        if run.data.tags.get(HOST_TAG) == socket.gethostname() and not _is_alive(run):
            client.set_terminated(run.info.run_id, "KILLED")


def _process_mark(process: psutil.Process) -> str:
    """Process ids are reused; with the start time, counted from boot, they are not."""
    return f"{process.pid}:{process.create_time() - psutil.boot_time():.0f}"


def _is_alive(run: Run) -> bool:
    mark = run.data.tags[PROCESS_TAG]
    try:
        process = psutil.Process(int(mark.split(":")[0]))
        return process.status() != psutil.STATUS_ZOMBIE and _process_mark(process) == mark
    except psutil.NoSuchProcess:
        return False
