"""What a job takes from the submitter: the code, and a few settings, none of them secret.

Whoever may use a cluster can read each job's command line and environment.
"""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

from tracking.credentials import holds_secret

PACKAGES = ("protositex", "protositex_cli", "ray_jobs", "tracking")
SERVERS = (
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_S3_ENDPOINT_URL",
    "MLFLOW_TRACKING_URI",
)
FOR_EVERY_JOB = {
    "HF_HUB_OFFLINE": "1",
    # Ray's three seconds are too few to close the MLflow run of a job that is stopped.
    "RAY_JOB_STOP_WAIT_TIME_S": "60",
}


def job_environment(with_servers: bool) -> tuple[dict[str, str], list[str]]:
    """The variables to send, and the names of those that are held back for their secrets."""
    names = ["MLFLOW_EXPERIMENT_NAME", *(SERVERS if with_servers else ())]
    given = {name: os.environ[name] for name in names if os.environ.get(name)}
    withheld = [name for name, value in given.items() if holds_secret(value)]
    return FOR_EVERY_JOB | {name: given[name] for name in given if name not in withheld}, withheld


def copy_code(folder: Path) -> None:
    """Copies the packages from wherever they are installed, and nothing that lies beside them."""
    for name in PACKAGES:
        spec = find_spec(name)
        assert spec and spec.origin
        litter = shutil.ignore_patterns("__pycache__", ".*")
        shutil.copytree(Path(spec.origin).parent, folder / name, ignore=litter)
