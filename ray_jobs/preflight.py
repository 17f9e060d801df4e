"""A short job, holding no CPU or GPU, that tries on each node what the real job will need."""

import os
import sys
import uuid
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from protositex.errors import UserError
from tracking import s3
from tracking.credentials import failure_of, without_secrets
from tracking.locations import local_model, place_of, temporary_folder

VERDICT = "Verdict: "
SECONDS_FOR_AN_ANSWER = 300
IMPATIENT = {
    "AWS_MAX_ATTEMPTS": "2",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class Needs(BaseModel):
    reads: list[str] = []
    """Paths, `s3://` URIs and registered models."""
    out_folder: str
    witness: str | None = None
    """A file that the submitter has put in `out_folder`, to show that the disk is shared."""
    tracker: bool = False
    variables: list[str] = []
    """Settings with secrets in them, which the nodes must have of their own."""


class Verdict(BaseModel):
    problem: str | None = None
    notes: list[str] = []


def read_verdict(log: str) -> Verdict | None:
    lines = [line for line in log.split("\n") if line.startswith(VERDICT)]
    return Verdict.model_validate_json(lines[-1].removeprefix(VERDICT)) if lines else None


def check_cluster(needs: Needs) -> Verdict:
    if problem := failure_of(partial(_check_storage, needs)):
        return Verdict(problem=f"on the head, {problem}")
    notes: list[str] = []
    problem = failure_of(lambda: notes.extend(_check_mlflow(needs)))
    if problem:
        advice = "Check MLFLOW_TRACKING_URI, and the MLflow credentials on the head."
        return Verdict(problem=f"the head cannot use MLflow: {problem}\n{advice}")
    return Verdict(problem=_problem_on_other_nodes(needs), notes=notes)


def _problem_on_other_nodes(needs: Needs) -> str | None:
    from ray_jobs.cluster import connect, on_node

    with connect():
        import ray

        here = ray.get_runtime_context().get_node_id()
        nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
        check: Any = ray.remote(failure_of)
        answers = [
            check.options(num_cpus=0, scheduling_strategy=on_node(node["NodeID"])).remote(
                partial(_check_storage, needs)
            )
            for node in nodes
        ]
        for node, answer in zip(nodes, answers, strict=True):
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            try:
                if problem := ray.get(answer, timeout=SECONDS_FOR_AN_ANSWER):
                    return f"on the node {name}, {problem}"
            except ray.exceptions.GetTimeoutError:
                return f"the node {name} did not answer. Check that it can reach the storage."
            except ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError:
                continue  # It has left the cluster, and will be given no work.
    return None


def _check_storage(needs: Needs) -> None:
    for name in needs.variables:
        if not os.environ.get(name):
            raise UserError(
                f"{name} is not set. Yours was not sent, since it may hold a password: set it "
                "where Ray is started, on each node."
            )
    if needs.witness and not Path(needs.witness).exists():
        raise UserError(
            f"{needs.out_folder} is not the folder that it is on your machine. Put --out on S3, "
            "or on a disk that all nodes share."
        )
    for location in needs.reads:
        if not location.startswith("models:/"):
            _try_reading(location)
    probe = place_of(needs.out_folder) / f".protositex-probe-{uuid.uuid4().hex}"
    try:
        probe.write_json(None)
        probe.remove()
    except OSError as error:
        raise UserError(
            f"cannot write to {needs.out_folder}: {error.strerror}. Give Ray's user the right to, "
            "or change --out."
        ) from None


def _try_reading(location: str) -> None:
    if not place_of(location).exists():
        raise UserError(f"there is nothing at {location}. Check the path, and that it is shared.")
    if s3.is_s3(location):
        # Listing takes other rights than reading.
        s3.peek(s3.join(location, min(s3.list_objects(location), default="")))
    elif not os.access(location, os.R_OK):
        raise UserError(f"{location} may not be read. Give Ray's user the right to.")


def _check_mlflow(needs: Needs) -> list[str]:
    for location in needs.reads:
        if location.startswith("models:/"):
            local_model(location)
    if not needs.tracker:
        return []
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    from tracking.store import open_experiment, tracking_uri

    client, experiment = open_experiment()
    artifacts = client.get_experiment(experiment).artifact_location
    repository = get_artifact_repository(artifacts, tracking_uri())
    probe = temporary_folder() / "probe"
    probe.touch()
    repository.log_artifact(str(probe), "protositex-probe")
    where = "on the head's own disk, in" if tracking_uri().startswith("sqlite:") else "at"
    return [f"The run is recorded {where} {without_secrets(tracking_uri())}."]


if __name__ == "__main__":
    verdict = check_cluster(Needs.model_validate_json(sys.argv[1]))
    print(f"\n{VERDICT}{verdict.model_dump_json()}")
    sys.exit(bool(verdict.problem))
