import os
import uuid

import pytest
import servers
import support

import protositex
import tracking  # noqa: F401  Turns off MLflow's telemetry, here and in child processes.

SLOWEST = ("team_workflow", "zero", "ray_command", "submit_on_cluster", "tune_command", "install")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that processes which share the files out end together."""
    rank = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(rank)))


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test reads the user's MLflow store or cluster, or reaches the model hub."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "RAY_", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT")):
                patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # Ray lowers its workers' priority, and on a busy machine they would hardly run.
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("COLUMNS", "200")
        yield


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a tiny RoBERTa with random weights."""
    return support.make_encoder(tmp_path_factory.mktemp("encoder"), "roberta")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A folder of three multi-label splits. Two thirds of the documents have spans."""
    folder = tmp_path_factory.mktemp("data")
    for seed, (split, size) in enumerate({"train": 200, "validation": 41, "test": 40}.items()):
        support.write_jsonl(folder / f"{split}.jsonl", support.make_rows(size, seed, split))
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory, encoder, data):
    """Gives the run folder of a small model, trained once for each recipe and task."""
    folders = {}

    def train(recipe="default", multi_label=True):
        key = recipe, multi_label
        if key not in folders:
            out = tmp_path_factory.mktemp(recipe)
            source = data if multi_label else support.make_rows(200, 0, single_label=True)
            # Pooling through one token takes a random encoder longer to learn.
            steps = 700 if key == ("baseline", True) else 200
            protositex.train(
                source, out, encoder=encoder, recipe=recipe, steps=steps, **support.FAST
            )
            folders[key] = out
        return folders[key]

    return train


@pytest.fixture(scope="session")
def model(trained):
    return protositex.load(trained())


@pytest.fixture(scope="session")
def s3_settings(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as settings:
        yield settings


@pytest.fixture
def s3_folder(s3_settings, monkeypatch):
    """The URI of an empty folder on a real S3 server, with the `AWS_*` settings in force."""
    for name, value in s3_settings.items():
        monkeypatch.setenv(name, value)
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex}"
