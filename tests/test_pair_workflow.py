"""A pair model from a search on Ray, through the tracker and the registry, to its served form."""

import csv
import json
import subprocess
import sys

from support import FAST, call, flags, make_rows, mlflow_runs, roughly, run_command, write_jsonl

import protositex
from tracking.store import tracking_uri

DESCRIPTIONS = "food: soup bread coffee\nroom: bed shower\nstaff: waiter\n"
SOUP = "we left early, the soup was so cold."
# In a process of its own, since MLflow loads the copy of the library that travels with the model.
ASK = """
import json, sys, mlflow, pandas
served = mlflow.pyfunc.load_model("models:/intents@champion")
print(json.dumps(served.predict(pandas.DataFrame({"text": sys.argv[1:]}), {"evidence": True})))
"""


def test_a_pair_model_is_tuned_tracked_promoted_and_served(tmp_path, encoder, monkeypatch):
    data, held_out = (
        write_jsonl(tmp_path / f"{name}.jsonl", make_rows(120, seed, name, single_label=True))
        for seed, name in enumerate(["rows", "new"])
    )
    (words := tmp_path / "words.yaml").write_text(DESCRIPTIONS)
    settings = flags(recipe="pair", descriptions=words, encoder=encoder, steps=40, **FAST)
    out = tmp_path / "out"
    done = run_command("tune", data, f"--out={out}", "--trials=2", "--parallel=1", *settings)
    assert done.returncode == 0, done.stderr
    trials = list(csv.DictReader((out / "trials.csv").read_text().splitlines()))
    assert len({trial["similarity_share"] for trial in trials}) == 2
    _, (parent,) = mlflow_runs(out)
    assert parent.info.status == "FINISHED"

    assert call("registry", "register", out, "--name", "intents") == 0
    assert call("registry", "promote", "intents", "1", "--data", held_out) == 0
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    answer = json.loads(subprocess.check_output([sys.executable, "-c", ASK, SOUP], cwd=tmp_path))
    assert answer[0]["links"] and answer == roughly(protositex.load(out).explain(SOUP))
