"""Writes the loop's events to an MLflow run."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from protositex.description import read_description, read_prototypes
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.names import flat
from protositex.explain.prototypes import Prototype
from protositex.places import Place
from protositex.training.events import Checkpointed, Evaluated, Event, Stepped
from protositex.training.job import Job
from protositex.training.run_folder import complete_checkpoints
from tracking.artifacts import mirror_checkpoints
from tracking.courier import Courier

SECONDS_BETWEEN_FLUSHES = 5
LONGEST_PARAM = 500
# With more labels than this, their measures are in the tables only.
MOST_LABEL_METRICS = 200


class Recorder:
    """Events go through the courier. The other methods call MLflow, and wait for it."""

    def __init__(
        self,
        client: MlflowClient,
        run: RunInfo,
        job: Job,
        courier: Courier,
        already_finished: bool = False,
    ) -> None:
        self.client = client
        self.run_id: str = run.run_id
        self.experiment_id: str = run.experiment_id
        self.job = job
        self.courier = courier
        self.already_finished = already_finished
        self._artifacts = get_artifact_repository(run.artifact_uri, client.tracking_uri)
        self._label_keys = label_keys(job.spec.labels)
        self._pending: dict[tuple[str, int], Metric] = {}
        self._next_flush = 0.0

    def __call__(self, event: Event) -> None:
        self.courier.send(self.log_event, event, time.time())

    def log_event(self, event: Event, when: float) -> None:
        if isinstance(event, Stepped):
            self.queue(event.metrics, event.step, when)
        elif isinstance(event, Evaluated):
            self._log_measures("validation", event.measures, event.step, when)
            self._log_exemplars(event.prototypes, f"step-{event.step:08d}")
        # Most trials lose, and their checkpoints are removed.
        elif isinstance(event, Checkpointed) and not self.job.competes:
            self.flush()
            self._log_checkpoints(event.kept)
        if isinstance(event, Evaluated) or time.monotonic() >= self._next_flush:
            self.flush()

    def log_settings(self, logged: Mapping[str, str]) -> None:
        job = self.job
        config = job.config.model_dump(mode="json")
        chosen = {
            **asdict(job.plan),
            **asdict(job.setup),
            "multi_label": job.spec.multi_label,
            "context": job.spec.segmenting.context,
            "learning_rate": job.learning_rate,
            "lambdas": job.level_weights,
            "encoder_revision": job.encoder_revision,
        }
        data = {"fingerprint": job.fingerprint, "labels": len(job.spec.labels), **job.split_sizes}
        values = config | _prefixed("chosen.", chosen) | _prefixed("data.", data)
        # A param cannot be changed, so a resumed run keeps its first ones.
        params = [Param(k, str(v)[:LONGEST_PARAM]) for k, v in values.items() if k not in logged]
        self.client.log_batch(self.run_id, params=params)
        self.client.log_dict(self.run_id, config, "config.yaml")
        self.client.log_dict(self.run_id, dict(self._label_keys), "labels.json")

    def log_model(self) -> None:
        folder = self.job.folder
        with folder.model.reading() as model:
            training = read_description(model)["training"]
            for split, measures in training["scores"].items():
                # Always at one step, since MLflow shows the value of the highest.
                self._log_measures(f"final/{split}", measures, 0, time.time())
            self.flush()
            self._log_exemplars(read_prototypes(model), "final")
            self.client.log_artifacts(self.run_id, str(model), "model")
        self._log_checkpoints(complete_checkpoints(self.job.checkpoints))
        for place in folder.results():
            with place.reading() as path:
                self.client.log_artifact(self.run_id, str(path))

    def _log_checkpoints(self, kept: Sequence[Place]) -> None:
        self.client.log_dict(self.run_id, {one.name: str(one) for one in kept}, "checkpoints.json")
        # Those of a search may yet give way to another trial's, of the same names.
        if self.job.trial is None:
            mirror_checkpoints(self._artifacts, kept)

    def _log_measures(self, prefix: str, measures: Measures, step: int, when: float) -> None:
        self.queue(_prefixed(f"{prefix}/", flat(measures)), step, when)
        rows = [{"label": label, **values} for label, values in measures["per_label"].items()]
        if len(self._label_keys) <= MOST_LABEL_METRICS:
            for label, key in self._label_keys.items():
                values = measures["per_label"][label]
                own = {f"{name}/{key}": values[name] for name in ("precision", "recall", "f1")}
                self.queue(_prefixed(f"{prefix}/", own), step, when)
        self.log_table(rows, f"per_label/{prefix}/step-{step:08d}.json")

    def _log_exemplars(self, prototypes: Sequence[Prototype], name: str) -> None:
        rows = [
            {"prototype": one.id, "label": one.label, "name": one.name, **asdict(exemplar)}
            for one in prototypes
            for exemplar in one.exemplars
        ]
        self.log_table(rows, f"exemplars/{name}.json")

    def log_table(self, rows: list[dict[str, Any]], path: str) -> None:
        if not rows:
            return
        columns = dict.fromkeys(key for row in rows for key in row)
        # MLflow would append to a table that an interrupted attempt had already written.
        if any(
            entry.path == path for entry in self._artifacts.list_artifacts(path.rsplit("/", 1)[0])
        ):
            self._artifacts.delete_artifacts(path)
        self.client.log_table(
            self.run_id, {key: [row.get(key) for row in rows] for key in columns}, path
        )

    def queue(self, metrics: Mapping[str, float], step: int, when: float) -> None:
        for name, value in metrics.items():
            self._pending[name, step] = Metric(name, value, int(1000 * when), step)

    def flush(self) -> None:
        self._next_flush = time.monotonic() + SECONDS_BETWEEN_FLUSHES
        self.client.log_batch(self.run_id, metrics=list(self._pending.values()))
        self._pending = {}


def label_keys(labels: Sequence[str]) -> dict[str, str]:
    """A name that MLflow accepts for each label. Its number keeps look-alikes apart."""
    return {
        label: f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', label).strip('_')[:100]}"
        for number, label in enumerate(labels)
    }


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}
