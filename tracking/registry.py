"""Finds versions in MLflow's model registry, and fetches their model folders."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from protositex.errors import UserError
from tracking.credentials import without_secrets
from tracking.store import open_client, shown_uri

os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

CHAMPION = "champion"
# Where the model folder lies within the logged pyfunc.
MODEL_FOLDER = "artifacts/model"
MODEL_URI = re.compile(r"models:/(?P<name>[^/]+?)(?:@(?P<alias>[\w-]+)|/(?P<number>[0-9]+))/?")


@contextmanager
def reaching_registry() -> Iterator[None]:
    """Whatever the server or the artifact store raises becomes one message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"cannot use the registry at {shown_uri()}: {without_secrets(error)}\n"
            "Check MLFLOW_TRACKING_URI, and the AWS_* settings if its artifacts are on S3."
        ) from error


def connect() -> MlflowClient:
    with reaching_registry():
        return open_client()


@contextmanager
def if_missing(message: str) -> Iterator[None]:
    with reaching_registry():
        try:
            yield
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise UserError(message) from None


def registered_model(client: MlflowClient, name: str) -> RegisteredModel:
    with if_missing(
        f"no model {name!r} is registered at {shown_uri()}. Check the name and "
        "MLFLOW_TRACKING_URI, or use `protositex registry register`."
    ):
        return client.get_registered_model(name)


def model_version(client: MlflowClient, name: str, number: int) -> ModelVersion:
    with if_missing(f"{name} has no version {number}. See `protositex registry history {name}`."):
        return client.get_model_version(name, str(number))


def ensure_registered(client: MlflowClient, name: str, description: str | None = None) -> None:
    try:
        client.create_registered_model(name, description=description)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def all_versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Oldest first."""
    versions: list[ModelVersion] = []
    token = None
    while True:
        page = client.search_model_versions(
            f"name = {name!r}", order_by=["version_number ASC"], page_token=token
        )
        versions += page
        if not (token := page.token):
            return versions


def download_model(uri: str, folder: Path) -> Path:
    """Gives the model folder of `models:/name@alias` or `models:/name/3`, within `folder`."""
    parts = MODEL_URI.fullmatch(uri)
    if parts is None:
        raise UserError(f"cannot read {uri}. Write models:/NAME@{CHAMPION} or models:/NAME/3.")
    client, name = connect(), parts["name"]
    aliases = registered_model(client, name).aliases
    number = parts["number"] or aliases.get(parts["alias"])
    if number is None:
        raise UserError(
            f"{name} has no alias {parts['alias']!r}. Name a version, as in models:/{name}/1, or "
            f"give it a {CHAMPION} with `protositex registry promote`."
        )
    return download_version(client, name, int(number), folder)


def download_version(client: MlflowClient, name: str, number: int, folder: Path) -> Path:
    """Fetches weights and JSON only. The code that was logged beside them stays where it is."""
    model_version(client, name, number)
    with reaching_registry():
        location = client.get_model_version_download_uri(name, str(number))
        repository = get_artifact_repository(location, client.tracking_uri)
        if not repository.list_artifacts(MODEL_FOLDER):
            raise UserError(
                f"version {number} of {name} has no ProtoSiTex model at {location}. "
                "Register the model with `protositex registry register`."
            )
        folder.mkdir(parents=True, exist_ok=True)
        return Path(repository.download_artifacts(MODEL_FOLDER, str(folder)))
