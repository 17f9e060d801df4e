"""The train command in one process, against real MLflow stores."""

import json
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
import yaml
from servers import Line, kill_tree, mlflow_server, wait_until
from support import (
    BRIEF,
    COMMAND,
    FAST,
    Interruption,
    flags,
    make_rows,
    mlflow_runs,
    prepared,
    run_command,
    write_jsonl,
)

import protositex
from protositex.training.config import Config
from protositex.training.events import Stepped
from protositex.training.loop import fit
from protositex_cli.terminal import make_console, show_log_messages
from tracking import courier
from tracking.lifecycle import tracked
from tracking.store import open_client

NAMES = {"food": "Food & Drink", "room": "Food + Drink", "staff": "Price (high) " + "x" * 10_000}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("tracked")
    rows = [
        {"text": r["text"], "labels": [NAMES[own] for own in r["labels"]]} for r in make_rows(90, 0)
    ]
    command = ["train", write_jsonl(folder / "rows.jsonl", rows), "--out", folder / "run"]
    command += flags(encoder=encoder, **BRIEF, **FAST)
    result = run_command(*command)
    assert result.returncode == 0, result.stderr
    client, (run,) = mlflow_runs(folder / "run")
    return folder / "run", command, result, client, run


def artifact(client, run, path, tmp_path):
    return Path(client.download_artifacts(run.info.run_id, path, tmp_path))


def names_under(client, run, path):
    return [entry.path.split("/")[-1] for entry in client.list_artifacts(run.info.run_id, path)]


def test_the_command_says_what_it_chose_and_how_it_went(finished):
    _, _, result, _, run = finished
    for words in (
        "multi-label",
        "plain engine",
        "20 steps",
        "will take about",
        "validation macro_f1",
    ):
        assert words in result.stderr
    for words in ("macro_f1", "similar to", "ui --backend-store-uri", run.info.run_id):
        assert words in result.stdout


def test_the_run_has_its_config_and_its_datas_fingerprint(finished, tmp_path):
    out, _, _, client, run = finished
    training = protositex.load(out).training
    assert run.info.status == "FINISHED"
    assert run.data.params.keys() >= Config.model_fields.keys()
    assert run.data.params["data.fingerprint"] == training["data_fingerprint"]
    assert (
        yaml.safe_load(artifact(client, run, "config.yaml", tmp_path).read_text())
        == training["config"]
    )


def test_each_phase_and_each_label_has_its_metrics(finished, tmp_path):
    _, _, _, client, run = finished

    def steps(key):
        return sorted(metric.step for metric in client.get_metric_history(run.info.run_id, key))

    assert steps("warm_up/document") == [1, 2, 3, 4]
    assert steps("classification/theme") == list(range(5, 21))
    assert steps("throughput/documents_per_second") == list(range(1, 21))
    for term in ("proximity", "load_balance", "diversity", "classification"):
        assert steps(f"clustering/{term}") == [5, 9, 13, 17]
    keys = json.loads(artifact(client, run, "labels.json", tmp_path).read_text())
    assert keys.keys() == set(NAMES.values()) and len(set(keys.values())) == 3
    for key in ["validation/macro_f1", *(f"validation/f1/{key}" for key in keys.values())]:
        assert steps(key) == [8, 12, 16, 20]


def test_exemplars_are_logged_at_each_evaluation_and_the_model_at_the_end(finished, tmp_path):
    out, _, _, client, run = finished
    tables = names_under(client, run, "exemplars")
    assert tables == ["final.json", *(f"step-{step:08d}.json" for step in (8, 12, 16, 20))]
    table = json.loads(artifact(client, run, f"exemplars/{tables[1]}", tmp_path).read_text())
    assert {"prototype", "label", "text"} <= set(table["columns"]) and table["data"]
    logged = protositex.load(artifact(client, run, "model", tmp_path))
    assert logged.explain("the soup was cold.") == protositex.load(out).explain(
        "the soup was cold."
    )


def test_the_kept_checkpoints_are_artifacts_without_a_second_copy(finished):
    out, _, _, client, run = finished
    kept = sorted(path.name for path in (out / "checkpoints").iterdir())
    assert names_under(client, run, "checkpoints") == kept and 2 <= len(kept) <= 3
    weights = f"checkpoints/{kept[-1]}/encoder-0.safetensors"
    assert (out / weights).samefile(f"{run.info.artifact_uri.removeprefix('file://')}/{weights}")


def test_the_same_command_again_trains_nothing_and_adds_no_run(finished):
    out, command, *_ = finished
    result = run_command(*command)
    assert result.returncode == 0 and "finished already" in result.stderr
    assert [run.info.status for run in mlflow_runs(out)[1]] == ["FINISHED"]


def test_a_run_that_fails_is_marked_failed(tmp_path, encoder, data):
    result = run_command(
        "train", data, "--out", tmp_path, *flags(encoder=encoder, learning_rate=1e30)
    )
    assert result.returncode == 1
    assert "--learning-rate" in result.stderr and "Traceback" not in result.stderr
    assert [run.info.status for run in mlflow_runs(tmp_path)[1]] == ["FAILED"]


def test_a_command_that_was_killed_outright_is_marked_by_the_next(tmp_path, encoder, data):
    settings = flags(encoder=encoder, steps=100_000, checkpoint_minutes=0)
    killed = subprocess.Popen([*COMMAND, "train", data, "--out", tmp_path / "killed", *settings])
    try:
        wait_until(lambda: any(tmp_path.glob("killed/checkpoints/*")), "a checkpoint")
    finally:
        kill_tree(killed)
    assert [run.info.status for run in mlflow_runs(tmp_path / "killed")[1]] == ["RUNNING"]
    with (
        prepared(data, tmp_path / "next", encoder=encoder) as job,
        suppress(Interruption),
        tracked(job),
    ):
        raise Interruption
    assert [run.info.status for run in mlflow_runs(tmp_path / "killed")[1]] == ["KILLED"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as uri:
        yield uri


@pytest.fixture
def line(server, monkeypatch):
    with closing(Line(server)) as line:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", line.url)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setattr(courier, "SECONDS_BETWEEN_TRIES", 0.1)
        yield line


def test_a_tracking_server_gets_the_run_and_only_the_kept_checkpoints(
    tmp_path, encoder, data, line
):
    result = run_command("train", data, "--out", tmp_path, *flags(encoder=encoder, **BRIEF))
    assert result.returncode == 0 and f"{line.url}/#/experiments/" in result.stdout
    client, (run,) = mlflow_runs(tmp_path)
    assert run.info.status == "FINISHED"
    kept = sorted(path.name for path in tmp_path.glob("*/step-*"))
    assert names_under(client, run, "checkpoints") == kept
    assert "model.json" in names_under(client, run, "model")


def fit_as_the_line_fails(job, recorder, line, state):
    def report(event):
        if isinstance(event, Stepped) and event.step == 5:
            line.state = state
        recorder(event)

    fit(job, report)


@pytest.mark.parametrize("state", ["cut", "silent"])
def test_training_never_waits_for_the_tracker_which_catches_up(
    tmp_path, encoder, data, line, state
):
    with prepared(data, tmp_path, encoder=encoder, **BRIEF) as job, tracked(job) as recorder:
        fit_as_the_line_fails(job, recorder, line, state)
        assert job.folder.has_model()
        line.state = "up"
    client, (run,) = mlflow_runs(tmp_path)
    history = client.get_metric_history(run.info.run_id, "validation/macro_f1")
    assert sorted(metric.step for metric in history) == [8, 12, 16, 20]
    assert run.info.status == "FINISHED" and len(names_under(client, run, "exemplars")) == 5


def test_a_tracker_that_stays_away_fails_nothing_and_gets_the_model_next_time(
    tmp_path, encoder, data, line, capsys
):
    show_log_messages(make_console(stderr=True))
    with prepared(data, tmp_path, encoder=encoder, **BRIEF) as job:
        with tracked(job) as recorder:
            fit_as_the_line_fails(job, recorder, line, "cut")
        assert "Run the same command again to record it" in capsys.readouterr().err
        line.state = "up"
        with tracked(job):
            pass
    client, (run,) = mlflow_runs(tmp_path)
    assert run.info.status == "FINISHED" and "model.json" in names_under(client, run, "model")


def test_a_store_whose_making_was_cut_short_is_not_kept(tmp_path, monkeypatch):
    def die_half_way(engine):
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE _alembic_tmp_experiments (id)")
        raise KeyboardInterrupt

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mlflow.store.db.utils._upgrade_db", die_half_way)
        open_client()
    assert not (tmp_path / "protositex" / "mlflow.db").exists()


def test_an_update_that_is_refused_holds_up_no_other():
    arrived, messenger = [], courier.Courier(probe=lambda: None)
    messenger.send(int, "not a number")
    messenger.send(arrived.append, 1)
    assert messenger.close() and arrived == [1] and not messenger.outage
