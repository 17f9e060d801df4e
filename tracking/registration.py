"""Logs a model as an MLflow pyfunc that carries the library, and registers it."""

import os
import re
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, RunInfo
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array, Map, Object, Property

import protositex
from protositex.classifier import Classifier
from protositex.environment import environment
from protositex.errors import UserError
from tracking import ledger, served_model
from tracking.lifecycle import RUN_TAG
from tracking.registry import ensure_registered, reaching_registry
from tracking.store import open_experiment, tracking_uri

# Or MLflow would pack the lock file of whatever project lies in the current directory.
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")

# What loading, predicting and explaining import. ProtoSiTex itself travels as code.
REQUIREMENTS = (
    "filelock",
    "icu4py",
    "mlflow",
    "numpy",
    "pandas",
    "platformdirs",
    "pyarrow",
    "pydantic",
    "pyyaml",
    "regex",
    "safetensors",
    "scikit-learn",
    "scipy",
    "sentencex",
    "torch",
    "transformers",
)


def check_name(name: str) -> None:
    """MLflow accepts names that cannot be written in a `models:/` URI."""
    if not re.fullmatch(r"\w[\w.-]{0,199}", name) or name.endswith(ledger.SUFFIX):
        raise UserError(
            f"cannot name a model {name!r}. Use letters, digits, `-`, `_` and `.`, begin with a "
            f"letter or a digit, and do not end in {ledger.SUFFIX}."
        )


def register(folder: Path, name: str, description: str | None = None) -> ModelVersion:
    """Adds a version. It appears only once all of its files are in the artifact store."""
    check_name(name)
    with reaching_registry():
        client, experiment_id = open_experiment()
    classifier = protositex.load(folder, "cpu")
    # In making a version, MLflow opens a client of its own, on the current directory if let.
    same_store = environment({"MLFLOW_TRACKING_URI": tracking_uri()})
    with reaching_registry(), same_store, tempfile.TemporaryDirectory() as scratch:
        run = _training_run(client, classifier)
        run_id = run.run_id if run else None
        logged = client.create_logged_model(
            run.experiment_id if run else experiment_id, name.replace(".", "-"), run_id
        )
        try:
            about = Model(logged.artifact_location, run_id, model_id=logged.model_id)
            packed = _pack(classifier, about, Path(scratch))
            client.log_model_artifacts(logged.model_id, str(packed))
        except BaseException:
            client.finalize_logged_model(logged.model_id, "FAILED")
            raise
        client.finalize_logged_model(logged.model_id, "READY")
        if run:
            client.log_outputs(run.run_id, [LoggedModelOutput(logged.model_id, step=0)])
        ensure_registered(client, name)
        return client.create_model_version(
            name,
            logged.artifact_location,
            run_id,
            tags={ledger.BY_TAG: ledger.whoami()},
            description=description,
            model_id=logged.model_id,
        )


def _training_run(client: MlflowClient, classifier: Classifier) -> RunInfo | None:
    """None for a model that was trained from Python, or with another tracker."""
    own = classifier.training.get("run_id")
    if not own:
        return None
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, f"tags.`{RUN_TAG}` = {own!r}", max_results=1)
    return runs[0].info if runs else None


def _pack(classifier: Classifier, about: Model, scratch: Path) -> Path:
    # Saved anew, so that nothing else that lies in the user's folder is published.
    protositex.save(classifier, scratch / "model")
    mlflow.pyfunc.save_model(
        scratch / "pyfunc",
        mlflow_model=about,
        python_model=served_model.__file__,
        artifacts={"model": str(scratch / "model")},
        code_paths=[str(Path(protositex.__file__).parent)],
        signature=_signature(classifier.labels),
        input_example={"text": "Kind staff, but the soup was cold."},
        # A build's suffix, as in torch's `+cpu`, names nothing that an index holds.
        pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in REQUIREMENTS],
    )
    return scratch / "pyfunc"


def _signature(labels: Sequence[str]) -> ModelSignature:
    text, number = DataType.string, DataType.double
    by_label = Object([Property(label, AnyType(), required=False) for label in labels])
    return ModelSignature(
        Schema([ColSpec(text, "text"), ColSpec(AnyType(), "id", required=False)]),
        Schema(
            [
                ColSpec(AnyType(), "id"),
                ColSpec(Array(text), "labels"),
                ColSpec(Map(number), "scores"),
                ColSpec(text, "text", required=False),
                ColSpec(Array(AnyType()), "evidence", required=False),
                ColSpec(Map(AnyType()), "prototypes", required=False),
            ]
        ),
        ParamSchema(
            [
                ParamSpec("evidence", DataType.boolean, False),
                ParamSpec("versus", text, ""),
                ParamSpec("top_k", DataType.long, 0),
                ParamSpec("threshold", number, served_model.FITTED),
                ParamSpec("thresholds", by_label, {}),
            ]
        ),
    )
