"""Two real workers under each ZeRO stage, against one process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import (
    EXACT,
    Interruption,
    interrupt_at,
    keep_first_state,
    largest_difference,
    make_encoder,
    make_rows,
    model_weights,
    write_jsonl,
)

import protositex
from protositex.evaluation.names import flat
from protositex.training.checkpoints import Standing
from protositex.training.events import Stepped

# Each case: the settings of the model, and how the two workers share the work.
CASES = {
    "stage-0": ({}, {"zero_stage": 0}),
    "stage-1": ({}, {"zero_stage": 1}),
    "stage-2": ({}, {"zero_stage": 2}),
    "stage-3": ({}, {"zero_stage": 3}),
    "as-shipped-stage-3": ({}, {"zero_stage": 3}),
    "first-best-stage-2": ({}, {"zero_stage": 2}),
    "first-best-stage-3": ({}, {"zero_stage": 3}),
    "first-best-in-memory-stage-2": ({}, {"zero_stage": 2}),
    "first-best-in-memory-stage-3": ({}, {"zero_stage": 3}),
    "first-best-as-shipped-stage-3": ({}, {"zero_stage": 3}),
    "from-one-process-stage-2": ({}, {"zero_stage": 2}),
    "from-one-process-stage-3": ({}, {"zero_stage": 3}),
    "to-one-process-stage-2": ({}, {"zero_stage": 2}),
    "evidence-stage-3": ({"objective": "pointing", "floor": "sufficiency=1%"}, {"zero_stage": 3}),
    "paper-stage-1": ({"recipe": "paper"}, {"zero_stage": 1, "accumulation": 3}),
    "paper-stage-2": ({"recipe": "paper"}, {"zero_stage": 2, "accumulation": 2}),
    "paper-stage-3": ({"recipe": "paper"}, {"zero_stage": 3, "activation_checkpointing": True}),
    "offload-stage-2": ({}, {"zero_stage": 2, "offload_optimizer": True, "accumulation": 2}),
    "offload-stage-3": ({}, {"zero_stage": 3, "offload_optimizer": True, "accumulation": 2}),
    "unpacked-stage-3": ({"encoder": "mpnet"}, {"zero_stage": 3}),
    "idle-worker-stage-2": ({"data": "three", "batch_size": 1}, {"zero_stage": 2}),
    "idle-worker-stage-3": ({"data": "three", "batch_size": 1}, {"zero_stage": 3}),
}
PAIR = {"recipe": "pair", "descriptions": "words"}
PAIR_CASES = {
    "pair-stage-2": (PAIR | {"sampling": "paper"}, {"zero_stage": 2, "accumulation": 2}),
    "pair-stage-3": (PAIR, {"zero_stage": 3, "accumulation": 2}),
    "pair-idle-stage-3": (PAIR | {"encoder": "mpnet", "batch_size": 1}, {"zero_stage": 3}),
}
BF16_CASES = {
    f"bf16-stage-{stage}": ({"precision": "bf16"}, {"zero_stage": stage}) for stage in range(4)
}
REFITTED = ("projection.weight", "projection.bias", "prototypes", "log_gain", "offset")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, encoder, data):
    """The folder of all two-worker runs, and the model settings of each."""
    folder = tmp_path_factory.mktemp("zero")
    (folder / "words.yaml").write_text("{food: soup bread, room: bed, staff: waiter}")
    paths = {
        "words": str(folder / "words.yaml"),
        "mpnet": make_encoder(folder / "mpnet", "mpnet"),
        "three": str(write_jsonl(folder / "three.jsonl", make_rows(3, 0))),
    }
    # Checkpoints then come at steps 8 and 12, on which the driver counts.
    common = {"data": str(data), "encoder": encoder, "steps": 20, "warm_up": 0.2, **EXACT}
    settings, jobs = {}, {}
    for name, (model, sharing) in (CASES | PAIR_CASES | BF16_CASES).items():
        settings[name] = common | {key: paths.get(value, value) for key, value in model.items()}
        jobs[str(folder / name)] = settings[name] | sharing | {"workers": 2, "max_failures": 0}
        if "from-one-process" in name:
            with pytest.raises(Interruption):
                protositex.train(out=folder / name, report=interrupt_at(10), **settings[name])
    (folder / "jobs.json").write_text(json.dumps(jobs))
    driver = Path(__file__).with_name("zero_driver.py")
    subprocess.run([sys.executable, driver, folder / "jobs.json"], check=True, timeout=900)
    return folder, settings


@pytest.mark.parametrize("case", CASES | PAIR_CASES)
def test_two_workers_match_one_process(tmp_path, runs, case, monkeypatch):
    if "first-best" in case:
        monkeypatch.setattr(Standing, "record", keep_first_state)
    folder, settings = runs
    if "to-one-process" in case:
        events = []
        protositex.train(out=folder / case, report=events.append, **settings[case])
        assert next(event.step for event in events if isinstance(event, Stepped)) == 9
    alone, together = (
        protositex.train(out=tmp_path, **settings[case]),
        protositex.load(folder / case),
    )
    weights = model_weights(tmp_path), model_weights(folder / case)
    if alone.spec.nearest:
        # Finishing takes 50 more Adam steps on these, which magnify the workers' rounding.
        refitted = [{name: own.pop(name) for name in REFITTED} for own in weights]
        assert largest_difference(*refitted) < 5e-4
    assert largest_difference(*weights) < 1e-5
    assert together.prototypes == alone.prototypes
    assert together.thresholds == alone.thresholds
    for split, measures in alone.training["scores"].items():
        assert flat(together.training["scores"][split]) == pytest.approx(flat(measures), abs=1e-4)


@pytest.mark.parametrize("case", CASES | BF16_CASES)
def test_what_a_phase_freezes_stays_bit_identical_and_the_rest_moves(runs, case):
    by_worker = json.loads((runs[0] / case / "moved.json").read_text())
    assert by_worker == [[["head", "encoder"], ["prototypes"]] * 2] * 2


def test_workers_keep_the_users_home_for_the_model_cache_and_credentials(runs):
    assert (runs[0] / "home.txt").read_text() == str(Path.home())
