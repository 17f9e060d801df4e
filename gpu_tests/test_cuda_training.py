"""Whole runs on a GPU."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from support import (
    EXACT,
    FAST,
    Interruption,
    interrupt_at,
    largest_difference,
    make_rows,
    model_weights,
    prepared,
)
from torch import distributed, multiprocessing

import protositex
from protositex.evaluation.names import flat
from protositex.training.events import Stepped
from protositex.training.graphed_engine import GraphedEngine
from protositex.training.learner import Learner
from protositex.training.loop import fit
from protositex.training.starting import initialise_head, seed_prototypes

BF16 = FAST | {"precision": "bf16"}
TEXTS = [row["text"] for row in make_rows(50, 9)]


def scores(model):
    records = model.predict(TEXTS)
    return torch.tensor([[record["scores"][label] for label in model.labels] for record in records])


@pytest.mark.parametrize("recipe", ["default", "paper", "baseline"])
def test_a_model_learns_on_a_gpu_and_predicts_alike_on_a_cpu(tmp_path, encoder, recipe):
    rows = make_rows(200, 0, single_label=True) if recipe == "baseline" else make_rows(200, 0)
    model = protositex.train(rows, tmp_path, encoder=encoder, recipe=recipe, steps=200, **BF16)
    assert model.encoder.device.type == "cuda"
    assert flat(model.training["scores"]["validation"])["macro_f1"] > 0.85
    assert len(model.explain(TEXTS)) == len(TEXTS)
    on_cpu = scores(protositex.load(tmp_path, "cpu"))
    assert (scores(model) - on_cpu).abs().mean() < 0.01
    assert (scores(protositex.load(tmp_path, precision="fp32")) - on_cpu).abs().max() < 1e-3


def test_a_step_replays_a_graph_and_waits_for_nothing_but_its_loss(tmp_path, encoder, data):
    with prepared(data, tmp_path, encoder=encoder) as job:
        learner = Learner(job)
        initialise_head(learner)
        seed_prototypes(learner)
        learner.classify(0)
        torch.cuda.set_sync_debug_mode("error")
        try:
            learner.classify(0)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert isinstance(learner.engine, GraphedEngine) and len(learner.engine.recordings) == 1


def test_a_resumed_run_goes_on_with_the_losses_of_an_unbroken_one(tmp_path, encoder, data):
    settings = {"encoder": encoder, "steps": 20, "checkpoint_minutes": 0, **BF16}
    unbroken, resumed = [], []
    protositex.train(data, tmp_path / "unbroken", report=unbroken.append, **settings)
    with pytest.raises(Interruption):
        protositex.train(data, tmp_path / "resumed", report=interrupt_at(10), **settings)
    protositex.train(data, tmp_path / "resumed", report=resumed.append, **settings)
    expected, found = (
        [one.metrics["classification/total"] for one in events if is_late(one)]
        for events in (unbroken, resumed)
    )
    assert found == pytest.approx(expected, rel=0.03)


def is_late(event):
    return isinstance(event, Stepped) and event.step >= 10


def merge_shards(shard, destination, standing):
    shutil.copytree(shard, destination.path, dirs_exist_ok=True)


def work(rank, jobs, store):
    workers = jobs[0].setup.workers
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(workers))
    torch.cuda.set_device(rank)
    distributed.init_process_group("nccl", f"file://{store}", rank=rank, world_size=workers)
    for job in jobs:
        fit(job, lambda event: None, merge_shards)
    distributed.destroy_process_group()


@pytest.mark.parametrize("workers", [1, 2])
def test_zero_over_nccl_matches_the_plain_engine(tmp_path, encoder, data, workers):
    if torch.cuda.device_count() < workers:
        pytest.skip("needs two GPUs")
    exact = {"encoder": encoder, "steps": 20, "checkpoint_minutes": 0, **EXACT}
    cases = {f"fp32-{stage}": exact | {"zero_stage": stage} for stage in range(4)}
    cases["offload"] = exact | {"zero_stage": 2, "offload_optimizer": True, "accumulation": 2}
    learning = {"encoder": encoder, "steps": 120, **BF16}
    cases |= {f"bf16-{stage}": learning | {"zero_stage": stage} for stage in (0, 2, 3)}
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(prepared(data, tmp_path / name, workers=workers, **settings))
            for name, settings in cases.items()
        ]
        jobs = [replace(job, writes_report=False) for job in jobs]
        multiprocessing.spawn(work, (jobs, tmp_path / "store"), workers)
    protositex.train(data, tmp_path / "plain", **exact)
    for name in cases:
        if name.startswith("bf16"):
            measures = protositex.load(tmp_path / name).training["scores"]["test"]
            assert flat(measures)["macro_f1"] > 0.85, name
        else:
            weights = model_weights(tmp_path / name), model_weights(tmp_path / "plain")
            assert largest_difference(*weights) < 1e-3, name
