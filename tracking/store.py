"""Connects to MLflow: the user's own store, unless MLFLOW_TRACKING_URI names another."""

import logging
import os
import shlex
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from protositex.errors import UserError
from protositex.storage import data_folder, whole_path
from tracking.credentials import without_secrets

DEFAULT_EXPERIMENT = "protositex"


def tracking_uri() -> str:
    # MLflow's own default is a file in the current directory, which would scatter the runs.
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_own_store()}"


def _own_store() -> Path:
    return data_folder() / "mlflow.db"


def shown_uri() -> str:
    """The tracking URI without any password."""
    return without_secrets(tracking_uri())


def open_client() -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.WARNING)
    with _one_at_a_time():
        if tracking_uri() == f"sqlite:///{_own_store()}" and not _own_store().exists():
            # MLflow makes its tables one by one, and cannot finish a store that a kill cut short.
            with whole_path(_own_store()) as partial:
                MlflowClient(f"sqlite:///{partial}")
        return MlflowClient(tracking_uri())


def open_experiment() -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that new runs go to."""
    client = open_client()
    with _one_at_a_time():
        return client, _experiment_id(client)


def _is_server() -> bool:
    return tracking_uri().startswith(("http", "databricks"))


def _one_at_a_time() -> AbstractContextManager[object]:
    """Two first runs must not both create the database, or the experiment."""
    return nullcontext() if _is_server() else FileLock(data_folder() / "mlflow.lock")


def _experiment_id(client: MlflowClient) -> str:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        artifacts = None if _is_server() else (data_folder() / "artifacts").as_uri()
        return client.create_experiment(name, artifacts)
    if experiment.lifecycle_stage == "deleted":
        raise UserError(
            f"the MLflow experiment {name!r} has been deleted. Restore it, or name another in "
            "MLFLOW_EXPERIMENT_NAME."
        )
    return str(experiment.experiment_id)


def how_to_open(experiment_id: str, run_id: str, mlflow_command: str) -> str:
    uri, page = shown_uri(), f"#/experiments/{experiment_id}/runs/{run_id}"
    if uri.startswith(("http://", "https://")):
        return f"Open the run at {uri.rstrip('/')}/{page}"
    return (
        f"To open the run, start MLflow and go to http://127.0.0.1:5000/{page}\n"
        f"  MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= {shlex.quote(mlflow_command)} "
        f"ui --backend-store-uri {shlex.quote(uri)}"
    )
