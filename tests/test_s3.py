"""Runs and files on a real S3 server."""

import json

import pytest
from support import FAST, flags, mlflow_runs

from protositex import UserError
from protositex_cli.main import main
from tracking import s3, s3_place
from tracking.locations import local_model, local_path, place_of


@pytest.fixture(autouse=True)
def private_cache_and_quick_beats(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(s3_place, "SECONDS_BETWEEN_BEATS", 0.5)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)


def test_a_folder_brings_all_its_objects_and_none_of_its_siblings(s3_folder):
    for number in range(1001):
        s3.put(f"{s3_folder}/v1/{number}", b"")
    s3.put(f"{s3_folder}/v10/other", b"")
    assert s3.list_objects(f"{s3_folder}/v1").keys() == set(map(str, range(1001)))
    assert [path.name for path in local_path(f"{s3_folder}/v10").iterdir()] == ["other"]


def test_what_is_missing_is_named(s3_folder):
    with pytest.raises(UserError, match=f"nothing at {s3_folder}/none"):
        local_path(f"{s3_folder}/none")
    with pytest.raises(UserError, match="Check that the bucket exists"):
        local_path("s3://no-such-bucket/data")


def test_a_living_run_keeps_its_folder_and_a_dead_one_does_not(s3_folder):
    place = place_of(s3_folder)
    with place.claimed(), pytest.raises(UserError, match="another run"), place.claimed():
        pass
    s3.put(f"{s3_folder}/.lock", b"of a run that was killed")
    with place.claimed():
        assert not s3.put_if_unchanged(f"{s3_folder}/.lock", b"", None)
    assert not place.exists()


def test_one_process_trains_from_and_to_s3(tmp_path, s3_folder, data, encoder, capsys):
    s3.upload(data, f"{s3_folder}/data")
    s3.upload(local_path(encoder), f"{s3_folder}/encoder")
    out = f"{s3_folder}/out"
    command = ["train", f"{s3_folder}/data", "--out", out, *flags(steps=20, **FAST)]
    assert main([*command, f"--encoder={s3_folder}/encoder"]) == 0
    names = [place.name for place in place_of(out).children()]
    assert names == ["checkpoints", "model", "report.html", "run.json", "train.log"]
    assert (local_model(out) / "head.safetensors").is_file()

    client, (run,) = mlflow_runs(s3.download(out, tmp_path / "copy"))
    with open(client.download_artifacts(run.info.run_id, "checkpoints.json", tmp_path)) as file:  # noqa: PTH123
        kept = json.load(file)
    assert list(kept.values()) == [str(one) for one in place_of(f"{out}/checkpoints").children()]
    assert client.list_artifacts(run.info.run_id, "checkpoints") == []

    assert main([*command, "--from", out]) == 1
    assert "holds a finished model" in capsys.readouterr().err
    assert main([*command, "--from", out, "--out", f"{s3_folder}/next"]) == 0
