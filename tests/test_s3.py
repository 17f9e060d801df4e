"""Runs and files on a real S3 server."""

import json
from unittest.mock import Mock

import pytest
from servers import free_port, wait_until
from support import FAST, flags, mlflow_runs

from protositex import UserError
from protositex.errors import Outage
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


def test_a_run_that_has_been_taken_over_stops_and_leaves_the_lock_alone(s3_folder, monkeypatch):
    signals = []
    monkeypatch.setattr("signal.raise_signal", signals.append)
    with place_of(s3_folder).claimed():
        wait_until(lambda: signals or s3.put(f"{s3_folder}/.lock", b"theirs"), "the run to stop")
    assert len(signals) == 1 and s3.get(f"{s3_folder}/.lock") == b"theirs"


def test_a_folder_is_replaced_whole_and_outlives_a_failed_upload(s3_folder, monkeypatch):
    place = place_of(s3_folder) / "model"

    def write(*names):
        with place.writing(last="last") as path:
            path.mkdir()
            for name in names:
                (path / name).write_text(names[0])

    write("old", "last")
    with monkeypatch.context() as patch, pytest.raises(Outage):
        patch.setattr(s3, "upload", Mock(side_effect=Outage))
        write("new", "last")
    assert s3.get(f"{place}/last") == b"old"
    write("new", "last")
    assert s3.list_objects(s3_folder).keys() == {"model/new", "model/last"}
    assert s3.get(f"{place}/last") == b"new"


def test_a_store_that_does_not_answer_is_an_outage(tmp_path, s3_folder, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    (tmp_path / "file").touch()
    with pytest.raises(Outage):
        s3.upload(tmp_path / "file", f"{s3_folder}/file")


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
