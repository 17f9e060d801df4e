import os

import pytest
import support

import protositex
import tracking  # noqa: F401  Turns off MLflow's telemetry, here and in child processes.


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test reads the user's MLflow store or cluster, or reaches the model hub."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("RAY_", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT")):
                patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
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
