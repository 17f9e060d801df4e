import json

import pytest
from support import (
    BRIEF,
    Interruption,
    interrupt_at,
    keep_first_state,
    largest_difference,
    make_rows,
    model_weights,
)

import protositex
from protositex import UserError
from protositex.places import DiskPlace
from protositex.training import checkpoints
from protositex.training.events import Notice, Stepped
from protositex.training.run_folder import claim

ROWS = make_rows(60, 0)


@pytest.fixture
def train(encoder):
    def call(out, rows=ROWS, report=None, **settings):
        """Returns the events."""
        events = []
        settings = {"encoder": encoder, "precision": "fp32", **BRIEF, **settings}
        protositex.train(rows, out, report=report or events.append, **settings)
        return events

    return call


def interrupted(train, out, step, **settings):
    with pytest.raises(Interruption):
        train(out, report=interrupt_at(step), **settings)


def first_step(events):
    return next((event.step for event in events if isinstance(event, Stepped)), None)


@pytest.mark.parametrize("recipe", ["default", "paper", "baseline"])
def test_interruptions_in_every_phase_change_no_weight(tmp_path, train, recipe):
    train(tmp_path / "unbroken", recipe=recipe)
    for step in (3, 5, 6, 11):
        interrupted(train, tmp_path / "broken", step, recipe=recipe, checkpoint_minutes=0)
    assert first_step(train(tmp_path / "broken", recipe=recipe)) == 11
    assert (
        largest_difference(*(model_weights(tmp_path / run) for run in ("unbroken", "broken"))) == 0
    )


def test_the_best_state_survives_in_memory_and_in_later_checkpoints(tmp_path, train, monkeypatch):
    monkeypatch.setattr(checkpoints.Standing, "record", keep_first_state)
    train(tmp_path / "on-disk")
    # As with a large encoder, no evaluation is worth a checkpoint.
    monkeypatch.setattr(checkpoints, "BYTES_PER_SECOND", 1)
    train(tmp_path / "in-memory")
    assert not (tmp_path / "in-memory" / "checkpoints").exists()

    def hurry_after_the_best(event):
        if isinstance(event, Stepped) and event.step == 9:
            monkeypatch.setattr(checkpoints, "BYTES_PER_SECOND", 10**9)
        interrupt_at(14)(event)

    with pytest.raises(Interruption):
        train(tmp_path / "resumed", report=hurry_after_the_best)
    assert [path.name for path in tmp_path.glob("resumed/checkpoints/*")] == ["step-00000012"]
    assert first_step(train(tmp_path / "resumed")) == 13
    expected = model_weights(tmp_path / "on-disk")
    for run in ("in-memory", "resumed"):
        assert protositex.load(tmp_path / run).training["step"] == 8
        assert largest_difference(expected, model_weights(tmp_path / run)) == 0


def test_a_setting_that_is_newer_than_the_run_was_at_its_default(tmp_path, train):
    interrupted(train, tmp_path, 10)
    record = json.loads((tmp_path / "run.json").read_text())
    del record["settings"]["patience"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"patience \d+, not 77"):
        train(tmp_path, patience=77)
    assert first_step(train(tmp_path)) == 9


def test_a_run_of_a_newer_format_is_refused_and_left_alone(tmp_path, train):
    (tmp_path / "run.json").write_text(record := '{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        train(tmp_path, overwrite=True)
    assert (tmp_path / "run.json").read_text() == record


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, train):
    interrupted(train, tmp_path, 14)
    weights = tmp_path / "checkpoints" / "step-00000012" / "encoder-0.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    (tmp_path / "checkpoints" / "step-00000008" / ".DS_Store").touch()
    events = train(tmp_path)
    assert first_step(events) == 9
    assert any("damaged" in event.text for event in events if isinstance(event, Notice))


def test_a_run_with_no_sound_checkpoint_does_not_silently_start_again(tmp_path, train):
    interrupted(train, tmp_path, 10)
    (tmp_path / "checkpoints" / "step-00000008" / "head.safetensors").unlink()
    with pytest.raises(UserError, match="remove that folder"):
        train(tmp_path)


def test_a_run_cannot_be_resumed_with_no_step_left(tmp_path, train):
    interrupted(train, tmp_path, 10)
    with pytest.raises(UserError, match="Raise --steps"):
        train(tmp_path, steps=5, resume_changed=True)


def test_a_finished_model_is_replaced_only_when_asked(tmp_path, train):
    train(tmp_path)
    before = model_weights(tmp_path)
    assert first_step(train(tmp_path)) is None
    with pytest.raises(UserError, match=r"finished model with seed 0, not 1.*--overwrite"):
        train(tmp_path, seed=1)

    interrupted(train, tmp_path, 10, seed=1, overwrite=True)
    assert largest_difference(before, model_weights(tmp_path)) == 0
    with pytest.raises(UserError, match="--overwrite"):
        train(tmp_path, seed=1)
    assert first_step(train(tmp_path, seed=1, overwrite=True)) == 9
    assert largest_difference(before, model_weights(tmp_path)) > 0


@pytest.mark.parametrize(
    ("change", "named"),
    [({"rows": make_rows(70, 1)}, "other data"), ({"steps": 30}, "steps 20, not 30")],
)
def test_changed_data_or_settings_resume_only_when_asked(tmp_path, train, change, named):
    interrupted(train, tmp_path, 10)
    with pytest.raises(UserError, match=f"{named}.*--resume-changed"):
        train(tmp_path, **change)
    assert first_step(train(tmp_path, resume_changed=True, **change)) == 9


def test_another_recipe_cannot_resume_but_can_start_again(tmp_path, train):
    interrupted(train, tmp_path, 10)
    with pytest.raises(UserError, match="recipe default, not paper"):
        train(tmp_path, recipe="paper", resume_changed=True)
    assert first_step(train(tmp_path, recipe="paper", overwrite=True)) == 1


@pytest.mark.parametrize(
    "theirs", ["model/notes.txt", "checkpoints/step-1/weights", "run.json", "report.html"]
)
def test_files_that_are_not_a_runs_are_never_removed(tmp_path, train, theirs):
    (tmp_path / theirs).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / theirs).write_text("mine")
    with pytest.raises(UserError):
        train(tmp_path, overwrite=True)
    assert (tmp_path / theirs).read_text() == "mine"


def test_two_runs_cannot_share_a_folder(tmp_path, train):
    with claim(DiskPlace(tmp_path)), pytest.raises(UserError, match="another run"):
        train(tmp_path)
