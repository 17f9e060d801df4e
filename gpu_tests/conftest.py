"""These tests stand apart from the others, which hide the GPU and need Ray and MLflow."""

import pytest
import torch
from support import make_encoder, make_rows, write_jsonl


@pytest.fixture(scope="session", autouse=True)
def needs_cuda():
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("encoder"), "roberta")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for seed, (split, size) in enumerate({"train": 200, "validation": 41, "test": 40}.items()):
        write_jsonl(folder / f"{split}.jsonl", make_rows(size, seed, split))
    return folder
