"""Jobs and Ray Data on a real cluster of two nodes. Each client is a process of its own."""

import json
import os
import subprocess
import sys

import pytest
from ray_cluster import ray_cluster
from servers import free_port, wait_until
from support import read_jsonl, roughly, run_command, write_jsonl

import protositex
from benchmarks import batch_predict
from protositex_cli.main import main
from ray_jobs.job_settings import PACKAGES
from tracking import s3

START_JOBS = """
import sys
from ray_jobs import submit
with submit.jobs_client(sys.argv[1]) as client:
    for code in sys.argv[2:]:
        print(submit.start(client, "test", ["timeit", "--number=1", code], {}))
"""
EXPLAIN_EACH = """
import os, sys
from protositex_cli.main import main
sys.stderr = sys.stdout
model, out, *folders = sys.argv[1:]
for folder in folders:
    main(["explain", model, folder, "--out", out, "--workers=1", "--versus=room"])
    print("Written:", os.path.exists(out))
"""


@pytest.fixture(scope="module")
def cluster(s3_settings):
    with ray_cluster(head_cpus=1, node_cpus=1, env=s3_settings) as started:
        yield started


def submit(cluster, *arguments, cwd=None, **env):
    env = cluster.client_env | env
    return run_command("submit", "--address", cluster.url, *arguments, env=env, cwd=cwd)


def run_script(cluster, script, *arguments, **env):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    env = os.environ | cluster.client_env | env
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_job_scores_each_document_once_as_the_local_command_does(cluster, tmp_path, s3_folder):
    ids = batch_predict.write_documents(tmp_path / "texts", 2500, files=3)
    (tmp_path / ".env").write_text("PASSWORD=hunter2")
    command = ["predict", str(batch_predict.MODEL)]
    # RAY_ADDRESS must not draw the job away from --address.
    env = {"HF_TOKEN": "hunter2", "RAY_ADDRESS": f"http://127.0.0.1:{free_port()}"}
    out = f"{s3_folder}/o.jsonl"
    done = submit(cluster, "--", *command, "texts", "--out", out, cwd=tmp_path, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Scored 2,500 documents." in done.stdout

    assert main([*command, str(tmp_path / "texts"), f"--out={tmp_path / 'local.jsonl'}"]) == 0
    result = batch_predict.compare(ids, tmp_path / "local.jsonl", s3.download(out, tmp_path / "o"))
    assert batch_predict.agrees(result, 2500), result

    public = cluster.get("/api/jobs/") + done.stdout + done.stderr
    assert "AWS_ENDPOINT_URL" in public
    secrets = [cluster.client_env[name] for name in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY")]
    assert not [secret for secret in ("hunter2", *secrets) if secret in public]
    actors = json.loads(cluster.get("/api/v0/actors"))["data"]["result"]["result"]
    assert len({actor["node_id"] for actor in actors if "_Scorer" in actor["class_name"]}) == 2


def test_explanations_come_in_order_and_a_bad_row_writes_nothing(cluster, tmp_path):
    good, bad, out = tmp_path / "good", tmp_path / "bad", tmp_path / "o.jsonl"
    good.mkdir()
    write_jsonl(good / "a.jsonl", [{"text": "the soup\u2028was cold."}, {"id": 70, "text": ""}])
    write_jsonl(good / "b.jsonl", [])
    (good / "c.csv").write_text('id,text\n007,"the bed,\nso nice"\n,the waiter was kind\n')
    bad.mkdir()
    (bad / "a.jsonl").write_text('{"text": "fine"}\n{broken\n')
    arguments = [batch_predict.MODEL, out, bad, good]
    printed = run_script(cluster, EXPLAIN_EACH, *arguments, RAY_ADDRESS=cluster.address)
    assert f"{bad / 'a.jsonl'}, line 2: not JSON" in printed and "Written: False" in printed

    expected = protositex.load(batch_predict.MODEL).explain(
        protositex.read_texts(good), None, "room"
    )
    assert [record["id"] for record in expected] == [1, 70, "007", 4]
    assert read_jsonl(out) == roughly(expected)


def test_a_detached_job_has_a_status_logs_and_an_exit_code_and_stops(cluster):
    failing = "import os, ray_jobs; print(sorted(os.listdir()), ray_jobs.__file__); os._exit(7)"
    waiting = "import time; print('waiting'); time.sleep(600)"
    failed, running = run_script(cluster, START_JOBS, cluster.url, failing, waiting).split()

    followed = submit(cluster, "--logs", failed)
    assert followed.returncode == 7 and "FAILED with exit code 7" in followed.stderr
    assert f"{list(PACKAGES)} {cluster.folder}" in followed.stdout
    wait_until(lambda: "\\nwaiting" in cluster.get(f"/api/jobs/{running}/logs"), "the job")
    assert submit(cluster, "--status", running).stdout == "RUNNING\n"
    refused = submit(cluster, "--stop", running, RAY_AUTH_TOKEN="wrong")
    assert refused.returncode == 1 and "needs the cluster's token" in refused.stderr
    assert submit(cluster, "--stop", running).stdout == "STOPPED\n"


def test_no_job_starts_while_a_node_cannot_reach_the_storage(cluster, data, s3_folder, monkeypatch):
    nowhere = f"http://127.0.0.1:{free_port()}"
    cluster.kill_node()
    with monkeypatch.context() as patch:
        patch.setitem(cluster.client_env, "AWS_ENDPOINT_URL", nowhere)
        cluster.start_node()
    predict = ["predict", batch_predict.MODEL, data / "test.jsonl", f"--out={s3_folder}/o.jsonl"]
    refused = submit(cluster, "--cluster-settings", "--", *predict)
    assert refused.returncode == 1, refused.stderr
    assert "on the node" in refused.stderr and f"cannot use {s3_folder}" in refused.stderr
    assert s3_folder not in "".join(
        job["entrypoint"]
        for job in json.loads(cluster.get("/api/jobs/"))
        if "protositex_cli" in job["entrypoint"]
    )
