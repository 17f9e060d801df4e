"""A search on the embedded cluster, with room for one trial: one is pruned and one raises."""

import csv
import os
import subprocess
import sys

import pytest
from support import FAST, flags, mlflow_runs, run_command

import protositex
from protositex_cli.main import main

# One rate learns nothing, and the other explodes. With seed 1 they are drawn in that order.
SPACE = "alphas: [[0.3, 0.1, 0.6]]\nlambdas: [[0.6, 0.1, 0.3]]\nlearning_rate: [1e-12, 1e30]\n"
PRUNER = """
from ray_jobs.tune import Pruner
from protositex.tuning.trials import Evaluation, Trial
for status, merit in ("finished", 0.6), ("finished", 0.95), ("failed", 0.6):
    earlier = [
        Trial(number, "drawn", {}, status, evaluations=[Evaluation(0, x, {}) for x in scores])
        for number, scores in enumerate([[0.5, 0.6], [0.9, 0.1], [0.7]])
    ]
    print(Pruner([*earlier, Trial(3, "drawn", {})]).judge(3, {"time": 1, "merit": merit}))
"""


@pytest.fixture(scope="module")
def searched(tmp_path_factory, data, encoder):
    folder = tmp_path_factory.mktemp("search")
    (folder / "space.yaml").write_text(SPACE)
    # Paths are relative, although Ray works in other directories.
    command = ["tune", os.path.relpath(data, folder), "--out=out", "--space=space.yaml"]
    command += flags(encoder=os.path.relpath(encoder, folder), steps=200, seed=1, **FAST)
    command += ["--parallel=1", "--floor=sufficiency=10"]
    done = run_command(*command, cwd=folder)
    assert done.returncode == 0, done.stderr
    rows = list(csv.DictReader((folder / "out" / "trials.csv").read_text().splitlines()))
    return folder / "out", command, done, rows


def test_a_pruned_trial_and_a_failed_one_do_not_end_the_search(searched):
    out, _, done, rows = searched
    assert [row["status"] for row in rows] == ["finished", "pruned", "failed"]
    assert int(rows[1]["steps"]) < 200 and "--learning-rate" in rows[2]["error"]
    assert [path.name for path in (out / "trials").iterdir() if path.is_dir()] == ["000"]
    assert "0 (defaults)" in done.stdout and "Traceback" not in done.stderr


def test_the_model_is_the_state_that_scored_best(searched):
    out, _, _, (best, *_) = searched
    training = protositex.load(out).training
    validation = training["scores"]["validation"]
    assert training["step"] == int(best["best_step"]) and "test" in training["scores"]
    assert validation["overall"]["macro_f1"] == pytest.approx(float(best["macro_f1"]))
    assert validation["evidence"]["sufficiency"] == pytest.approx(float(best["sufficiency"]))


def test_each_trial_is_a_child_run_with_a_true_status_and_no_test_score(searched):
    client, (parent,) = mlflow_runs(searched[0])
    query = f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'"
    children = client.search_runs([parent.info.experiment_id], query, order_by=["start_time"])
    assert [run.info.status for run in [parent, *children]] == [
        "FINISHED",
        "FINISHED",
        "KILLED",
        "FAILED",
    ]
    assert children[1].data.params["learning_rate"] == "1e-12"
    assert {"classification/total", "best/macro_f1"} <= children[0].data.metrics.keys()
    assert not [name for run in children for name in run.data.metrics if "test" in name]
    logged = {entry.path for entry in client.list_artifacts(parent.info.run_id)}
    assert logged >= {"model", "best.yaml", "trials.csv", "search.png", "report.html", "tables"}


def test_a_finished_search_is_shown_again_and_not_replaced_unasked(searched, capsys, monkeypatch):
    out, command, *_ = searched
    monkeypatch.chdir(out.parent)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    assert main(command) == 0
    assert "finished already" in capsys.readouterr().err
    # As if the search had been given fewer trials the first time.
    (out / "trials" / "002.json").rename(out / "aside")
    assert main(command) == 1
    (out / "aside").rename(out / "trials" / "002.json")
    assert "--resume-changed" in capsys.readouterr().err
    assert [run.info.status for run in mlflow_runs(out)[1]] == ["FINISHED"]


def test_a_request_that_can_never_be_met_fails_and_does_not_wait(tmp_path, data, encoder):
    done = run_command("tune", data, "--out", tmp_path, *flags(encoder=encoder, worker_cpus=4096))
    assert done.returncode == 1 and "room for 0 workers with 4096 CPU" in done.stderr
    assert [run.info.status for run in mlflow_runs(tmp_path)[1]] == ["FAILED"]


def test_pruning_remembers_the_trials_of_an_earlier_command_and_spares_the_last_hope():
    # Importing Ray here would keep later tests from holding it to loopback.
    printed = subprocess.run([sys.executable, "-c", PRUNER], capture_output=True, text=True)
    assert printed.stdout.split() == ["STOP", "CONTINUE", "CONTINUE"], printed.stderr
