"""From a search on a cluster to a served champion, with every server real."""

import json
import os
import sys
from pathlib import Path

import pytest
import requests
from ray_cluster import ray_cluster
from servers import free_port, mlflow_server, serving, wait_until
from support import FAST, flags, make_rows, roughly, run_command, write_jsonl

import protositex
from protositex_cli.main import main
from tracking import s3
from tracking.store import open_experiment

TEXTS = ["the soup was so cold, we left early.", "the porter was very kind."]


def test_a_search_outlives_its_nodes_and_its_model_is_promoted_and_served(
    tmp_path, data, encoder, s3_folder, s3_settings, monkeypatch
):
    s3.upload(data, f"{s3_folder}/data")
    with mlflow_server(tmp_path, s3_settings) as tracker:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracker)
        with ray_cluster(head_cpus=1, node_cpus=1, env=s3_settings) as cluster:
            search_through_losses(cluster, f"{s3_folder}/data", f"{s3_folder}/out", encoder)
            wait_until(lambda: not held_resources(cluster), "the resources to be freed")

        client, experiment = open_experiment()
        runs = {run.info.run_name: run for run in client.search_runs([experiment])}
        assert len(client.search_runs([experiment])) == len(runs)
        assert runs.keys() == {"out", "trial-0", "trial-1"}
        assert runs["out"].info.status == runs["trial-0"].info.status == "FINISHED"
        assert runs["trial-1"].info.status in ("FINISHED", "KILLED")

        champion = protositex.load(s3.download(f"{s3_folder}/out/model", tmp_path / "champion"))
        promote_refuse_and_roll_back(tmp_path, f"{s3_folder}/out/model", champion, data, encoder)
        assert ask_served_champion(tmp_path) == roughly(champion.explain(TEXTS))
        assert "RUNNING" not in {run.info.status for run in client.search_runs([experiment])}


def search_through_losses(cluster, data, out, encoder):
    # With no restarts for errors, only a loss that is known for what it is can be survived.
    settings = flags(encoder=encoder, steps=160, warm_up=0.2, trials=2, max_failures=0, **FAST)
    search = ["tune", data, "--out", out, *settings]

    def submit(*arguments):
        done = run_command("submit", "--address", cluster.url, *arguments, env=cluster.client_env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def until(condition, what):
        def happened():
            assert json.loads(cluster.get(f"/api/jobs/{job}"))["status"] != "FAILED", logs()
            return condition()

        wait_until(happened, what, 400)

    def logs():
        return json.loads(cluster.get(f"/api/jobs/{job}/logs"))["logs"]

    def has_checkpoint(step):
        return lambda: s3.object_tag(f"{out}/trials/000/step-{step:08d}/manifest.json")

    job = submit("--detach", "--", *search, "--workers=2").strip()
    until(has_checkpoint(64), "the first checkpoint")
    workers = [one for one in listed(cluster, "actors") if one["class_name"] == "RayTrainWorker"]
    assert len({worker["node_id"] for worker in workers}) == 2
    cluster.kill_node()
    until(lambda: "A node was lost" in logs(), "the loss to be noticed")
    cluster.start_node()
    until(lambda: "Resuming from step" in logs(), "the trial to resume")
    until(has_checkpoint(96), "a later checkpoint")

    # The head goes too. The same search then carries on with one worker to a trial.
    cluster.kill_node()
    cluster.kill_head()
    cluster.start_head(cpus=2)
    printed = submit("--", *search, "--workers=1")
    assert "Trial 0: Resuming from step" in printed and "is the best" in printed


def listed(cluster, kind):
    return json.loads(cluster.get(f"/api/v0/{kind}?limit=1000"))["data"]["result"]["result"]


def held_resources(cluster):
    groups = listed(cluster, "placement_groups")
    actors = [one for one in listed(cluster, "actors") if "Train" in one["class_name"]]
    assert groups and actors
    return [one for one in groups + actors if one["state"] not in ("REMOVED", "DEAD")]


def promote_refuse_and_roll_back(folder, searched, champion, data, encoder):
    protositex.train(data, folder / "worse", encoder=encoder, steps=2)
    renamed = {one.id: "renamed" for one in champion.prototypes}
    protositex.save(protositex.edit(champion, {"rename": renamed}), folder / "renamed")
    for model in searched, folder / "worse", folder / "renamed":
        assert main(["registry", "register", str(model), "--name", "reviews"]) == 0

    fresh = write_jsonl(folder / "fresh.jsonl", [r for r in make_rows(120, 7) if r["labels"]])

    def promote(version):
        return main(["registry", "promote", "reviews", version, "--data", str(fresh)])

    assert promote("1") == 0
    with pytest.raises(SystemExit, match="3"):
        promote("2")
    assert promote("3") == 0
    assert main(["registry", "rollback", "reviews"]) == 0


def ask_served_champion(folder):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager=local"]
    command += ["--model-uri=models:/reviews@champion", "--host=127.0.0.1", f"--port={port}"]
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    body = {"dataframe_records": [{"text": text} for text in TEXTS], "params": {"evidence": True}}
    with serving(command, port, folder / "serve.log", env | {"TMPDIR": str(folder)}):
        answer = requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)
    return answer.json()["predictions"]
