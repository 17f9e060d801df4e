"""A full disk, a store that goes away, too little memory, and numbers that overflow."""

import os
import resource
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import torch
from servers import Line
from support import BRIEF, largest_difference, make_rows, model_weights, prepared

import protositex
from protositex import UserError
from protositex.errors import Outage
from protositex.storage import whole_file, whole_folder
from protositex.training import faults
from protositex.training.events import Notice, Stepped
from protositex.training.learner import Learner
from protositex.training.loop import fit
from tracking import s3
from tracking.locations import place_of

ROWS = make_rows(60, 0)


@pytest.fixture(scope="module")
def settings(encoder):
    return {"encoder": encoder, "precision": "fp32", **BRIEF}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, settings):
    out = tmp_path_factory.mktemp("unbroken")
    protositex.train(ROWS, out, **settings)
    return model_weights(out)


@contextmanager
def disk():
    """Gives a function after which the kernel lets no file grow past so many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def hidden_files(folder):
    return {path.name for path in folder.rglob(".*")} - {".lock"}


@pytest.mark.parametrize("moment", ["from the start", "step=10", "Finishing"])
def test_a_full_disk_is_named_leaves_no_model_and_costs_no_weight(
    tmp_path, settings, unbroken, moment
):
    with pytest.raises(UserError, match=f"cannot write.*{tmp_path}.*Make room"), disk() as fill:
        if moment == "from the start":
            fill(5000)
        protositex.train(
            ROWS, tmp_path, report=lambda event: moment in repr(event) and fill(5000), **settings
        )
    assert not (tmp_path / "model").exists() and not hidden_files(tmp_path)
    protositex.train(ROWS, tmp_path, **settings)
    assert largest_difference(unbroken, model_weights(tmp_path)) == 0


def test_a_full_disk_spares_the_model_and_the_file_that_were_to_be_replaced(tmp_path, model):
    protositex.save(model, tmp_path / "model")
    (tmp_path / "out.jsonl").write_text("earlier")
    with disk() as fill:
        fill(5000)
        with pytest.raises(UserError, match="Make room"):
            protositex.save(replace(model, thresholds={}), tmp_path / "model")
        with pytest.raises(UserError, match="Make room"), whole_file(tmp_path / "out.jsonl") as out:
            out.write("x" * 6000)
    assert protositex.load(tmp_path / "model").thresholds == model.thresholds
    assert (tmp_path / "out.jsonl").read_text() == "earlier" and not hidden_files(tmp_path)


def test_what_a_killed_command_left_is_cleared_and_its_likely_cause_named(
    tmp_path, settings, monkeypatch
):
    warnings = []
    monkeypatch.setattr(
        "protositex.training.run_folder.logger.warning", lambda *w: warnings.append(w)
    )
    for name in (
        ".model.partial",
        ".report.html.7.partial",
        ".protositex-scratch-1a",
        ".mine.partial",
    ):
        (tmp_path / name).touch()
    with prepared(ROWS, tmp_path, **settings):
        pass
    assert hidden_files(tmp_path) == {".mine.partial"} and "out of memory" in warnings[0][0]


def fill_the_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("allocate", "named"),
    [
        (lambda: torch.empty(2**58), "the machine"),
        (lambda: bytearray(2**60), "the machine"),
        (fill_the_gpu, "a GPU"),
    ],
)
def test_a_lack_of_memory_is_named_with_its_remedy(settings, monkeypatch, allocate, named):
    monkeypatch.setattr(Learner, "classify", lambda *arguments: allocate())
    with pytest.raises(UserError, match=f"{named} ran out of memory.*--accumulation"):
        protositex.train(ROWS, **settings)


@pytest.mark.parametrize("ruinous", [4, 8, 10, 20], ids=["seeding", "evaluation", "step", "end"])
def test_weights_that_turn_nan_stop_the_run_whatever_comes_next(
    tmp_path, settings, monkeypatch, ruinous
):
    classify = Learner.classify

    def overflow(learner, step):
        losses = classify(learner, step)
        if step + 1 == ruinous:
            for parameter in learner.engine.encoder.parameters():
                learner.engine.set_whole(
                    parameter, "weights", torch.full(parameter.shape, torch.nan)
                )
        return losses

    monkeypatch.setattr(Learner, "classify", overflow)
    with pytest.raises(UserError, match=r"diverged.*--learning-rate"):
        protositex.train(ROWS, tmp_path, **settings)
    assert not (tmp_path / "model").exists()
    assert all(int(path.name[5:]) < ruinous for path in tmp_path.glob("checkpoints/step-*"))


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_run_waits_for_a_store_that_goes_away(
    tmp_path, settings, unbroken, s3_folder, s3_settings, monkeypatch, comes_back
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(faults, "SECONDS_BETWEEN_TRIES", 0.01)
    monkeypatch.setattr(faults, "MINUTES_OF_PATIENCE", 1 if comes_back else 0)
    steps = []

    def report(event):
        if isinstance(event, Stepped):
            steps.append(event.step)
            if len(steps) == 10:
                line.state = "cut"
        elif comes_back and isinstance(event, Notice) and "does not answer" in event.text:
            line.state = "up"

    with closing(Line(s3_settings["AWS_ENDPOINT_URL"])) as line:
        monkeypatch.setenv("AWS_ENDPOINT_URL", line.url)
        with prepared(ROWS, place_of(s3_folder), **settings) as job:
            if not comes_back:
                with pytest.raises(Outage, match="The same command resumes"):
                    faults.outlasting_outages(fit, job, report)
                line.state = "up"
                assert not job.folder.model.exists()
            faults.outlasting_outages(fit, job, report)
        s3.download(f"{s3_folder}/model", tmp_path / "model")
    assert steps == [*range(1, 13), *range(9, 21)]
    assert largest_difference(unbroken, model_weights(tmp_path)) == 0


def test_two_writers_of_one_folder_do_not_mix_their_files(tmp_path):
    with whole_folder(tmp_path / "model") as first:
        (first / "weights").write_text("first")
        with whole_folder(tmp_path / "model") as second:
            (second / "other").write_text("second")
        (first / "description").write_text("first")
    assert {path.name for path in tmp_path.rglob("*")} == {"model", "weights", "description"}


def test_a_writer_clears_only_the_abandoned_leavings_of_its_own_folder(tmp_path):
    kept = {".model.2.partial", ".other.1.partial", ".model.mine.partial"}
    for name in {".model.1.partial", *kept}:
        (tmp_path / name).mkdir()
        if name != ".model.2.partial":
            os.utime(tmp_path / name, (0, 0))
    with whole_folder(tmp_path / "model"):
        pass
    assert {path.name for path in tmp_path.iterdir()} == {"model", *kept}
