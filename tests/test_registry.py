"""The registry's commands, against an MLflow server whose artifacts are on an S3 server."""

import ast
import json
import os
import shutil
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import packages_distributions
from pathlib import Path
from threading import Barrier

import pytest
import requests
import servers
import support
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

import protositex
from protositex_cli.main import main
from tracking import ledger, promotion, s3
from tracking.history import history, rollback
from tracking.lifecycle import RUN_TAG
from tracking.registration import REQUIREMENTS
from tracking.registry import all_versions, connect, download_model

TEXTS = ["the soup was so cold, the porter was very kind.", "", "we left early.", "null"]


@pytest.fixture(scope="module")
def client(tmp_path_factory, s3_settings):
    with (
        servers.mlflow_server(tmp_path_factory.mktemp("mlflow"), s3_settings) as uri,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in {**s3_settings, "MLFLOW_TRACKING_URI": uri}.items():
            patch.setenv(name, value)
        yield connect()


@pytest.fixture(scope="module")
def held_out(tmp_path_factory):
    rows = [row for row in support.make_rows(120, 7, "new") if row["labels"]]
    return support.write_jsonl(tmp_path_factory.mktemp("held-out") / "new.jsonl", rows)


@pytest.fixture(scope="module")
def shelf(client, model, tmp_path_factory):
    """Versions 1 and 2 of `shelf`: a good model, and one that all but never says `food`."""
    run = client.create_run(
        client.create_experiment("elsewhere"), tags={RUN_TAG: model.training["run_id"]}
    )
    for change in {}, {"food": 1.0, "room": 0.2}:
        folder = tmp_path_factory.mktemp("model")
        protositex.save(replace(model, thresholds=model.thresholds | change), folder)
        (folder / "private-notes.txt").write_text("not for the registry")
        assert main(["registry", "register", str(folder), "--name", "shelf"]) == 0
        shutil.rmtree(folder)
    good, worse = all_versions(client, "shelf")
    assert good.run_id == run.info.run_id
    return good, worse


@pytest.fixture
def name(client, shelf):
    """A registered model whose versions 1, 2 and 4 are good, and 3 is worse."""
    name = f"reviews-{uuid.uuid4().hex[:8]}"
    client.create_registered_model(name)
    for which in 0, 0, 1, 0:
        client.create_model_version(name, shelf[which].source)
    return name


@pytest.fixture
def call(capsys):
    def run(*arguments):
        capsys.readouterr()
        try:
            code = main([*map(str, arguments)])
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    return run


def crown(client, name, version, seen=None):
    decision = ledger.Decision("promoted", version, "someone", "")
    ledger.change_champion(client, seen or ledger.read(client, name), decision)


def champion(client, name):
    return ledger.read(client, name).alias


def decisions(name):
    events = history(name)["events"]
    return [(one["action"], one["version"]) for one in events if one["action"] != "registered"]


def test_promote_refuse_roll_back_and_tell_the_story(client, name, held_out, call):
    def promote(version, *flags):
        return call("registry", "promote", name, version, "--data", held_out, *flags)

    assert promote(1, "--floor", "sufficiency=50", "--reason", "[red]first", "--by", "ci")[0] == 0
    code, out, _ = promote(3)
    assert code == 3 and "worse than chance explains" in out and "food (p =" in out
    assert champion(client, name) == 1
    code, out, _ = promote(2, "--dry-run")
    assert code == 0 and "would be promoted" in out and champion(client, name) == 1
    code, out, _ = promote(2, "--json")
    comparison = json.loads(out)
    assert (code, comparison["outcome"], champion(client, name)) == (0, "promoted", 2)
    assert "already" in promote(2)[1]
    assert call("registry", "rollback", name, "--reason", "complaints")[0] == 0
    assert champion(client, name) == 1

    assert decisions(name) == [("promoted", 1), ("refused", 3), ("promoted", 2), ("rolled back", 1)]
    told = call("registry", "history", name)[1]
    assert all(words in told for words in ("[red]first", "ci", "complaints", "failed: macro-F1"))
    assert json.loads(call("registry", "history", name, "--entry", 3, "--json")[1]) == comparison
    assert "Refused" in call("registry", "history", name, "--entry", 2)[1]


def test_a_stored_history_is_still_read_and_a_newer_one_is_refused(client, name, call, tmp_path):
    stored = json.loads((support.STORED / "format-1-registry.json").read_text())
    created = str(client.get_registered_model(name).creation_timestamp)
    client.create_registered_model(history_name := name + ".history")
    for tags in stored["history"]:
        tags = {key: text.replace(str(stored["created"]), created) for key, text in tags.items()}
        client.create_model_version(history_name, f"models:/{name}/1", tags=tags)
    client.set_registered_model_alias(name, "champion", "1")
    assert decisions(name) == [("promoted", 1), ("promoted", 2), ("refused", 3), ("rolled back", 1)]
    assert "sufficiency" in call("registry", "history", name, "--entry", 3)[1]

    shutil.copytree(support.STORED / "format-1-default", tmp_path / stored["model_folder"])
    s3.upload(tmp_path, source := f"s3://{servers.BUCKET}/{name}")
    version = client.create_model_version(name, source).version
    assert call("predict", f"models:/{name}/{version}", "--text", "a")[0] == 0

    newer = {"protositex.entry.0000": '{"format_version": 99}'}
    client.create_model_version(history_name, f"models:/{name}/1", tags=newer)
    code, _, error = call("registry", "rollback", name)
    assert code == 1 and "Upgrade" in error


def test_with_nothing_configured_the_users_own_store_serves(
    trained, held_out, tmp_path, monkeypatch, call
):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    code, out, error = call("registry", "register", trained(), "--name", "own")
    assert (code, out) == (0, "1\n"), error
    assert call("registry", "promote", "own", 1, "--data", held_out)[0] == 0
    assert call("predict", "models:/own@champion", "--text", TEXTS[0])[0] == 0
    assert not list(tmp_path.iterdir()) and "MLFLOW_TRACKING_URI" not in os.environ


def test_a_first_version_must_meet_its_floors(client, name, held_out, s3_folder, call):
    s3.upload(held_out, f"{s3_folder}/new.jsonl")
    flags = "--data", f"{s3_folder}/new.jsonl", "--floor", "macro_f1=90", "--json"
    code, out, _ = call("registry", "promote", name, 3, *flags)
    failed = [gate["gate"] for gate in json.loads(out)["gates"] if not gate["holds"]]
    assert (code, failed, champion(client, name)) == (3, ["macro_f1"], None)


def test_the_training_file_is_refused(client, name, data, call):
    code, out, _ = call("registry", "promote", name, 1, "--data", data / "train.jsonl")
    assert code == 3 and "200 seen in training" in out and champion(client, name) is None


def test_a_mistake_is_a_failure_and_not_a_refusal(client, name, held_out, tmp_path, call):
    client.create_model_version(name, f"s3://{servers.BUCKET}/another-kind-of-model")
    promote = "registry", "promote", "--data", held_out
    for arguments, message in [
        ((*promote, "nothing", 1), "no model 'nothing'"),
        ((*promote, name, 9), "no version 9"),
        ((*promote, name, 5), "no ProtoSiTex model"),
        ((*promote, name, 1, "--floor", "exemplar_agreement=90"), "--training"),
        (("registry", "rollback", name), "no earlier champion"),
        (("registry", "history", "it's"), "no model"),
        (("registry", "register", tmp_path, "--name", "a@b"), "cannot name"),
        (("registry", "register", tmp_path, "--name", name), "not a model"),
        (("predict", f"models:/{name}@champion", "--text", "a"), "no alias 'champion'"),
        (("predict", f"models:/{name}", "--text", "a"), "models:/NAME@champion"),
    ]:
        code, out, error = call(*arguments)
        assert (code, out) == (1, "") and message in error, arguments
    assert len(all_versions(client, name)) == 5 and not decisions(name)


def test_a_registry_that_is_down_is_one_message_without_its_password(monkeypatch, call):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hush@127.0.0.1:{servers.free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    code, _, error = call("registry", "history", "reviews")
    assert code == 1 and "cannot use the registry" in error and "hush" not in error


def test_a_registered_model_works_wherever_a_folder_does(client, name, model, tmp_path, call):
    crown(client, name, 3)
    for uri, labels in (
        (f"models:/{name}/1", {"food", "staff"}),
        (f"models:/{name}@champion", {"staff"}),
    ):
        assert set(json.loads(call("predict", uri, "--text", TEXTS[0])[1])["labels"]) == labels
    folder = download_model(f"models:/{name}/1", tmp_path)
    assert protositex.load(folder).explain(TEXTS) == model.explain(TEXTS)
    assert not [*tmp_path.rglob("*.py"), *tmp_path.rglob("private-notes.txt")]


def test_of_many_changes_at_once_exactly_one_counts(client, name):
    crown(client, name, 1)
    seen, barrier = ledger.read(client, name), Barrier(3)

    def attempt(version):
        barrier.wait()
        try:
            crown(client, name, version, seen)
        except protositex.UserError as error:
            assert "changed meanwhile" in str(error)
            return None
        return version

    with ThreadPoolExecutor(3) as pool:
        (winner,) = filter(None, pool.map(attempt, [2, 3, 4]))
    assert champion(client, name) == winner
    assert [action for action, _ in decisions(name)[1:]] == ["promoted", "overtaken", "overtaken"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_promotion_does_not_replace_a_champion_it_was_not_compared_with(
    client, name, held_out, call, monkeypatch, by_hand
):
    compare = promotion.compare

    def meanwhile(*arguments):
        if by_hand:
            client.set_registered_model_alias(name, "champion", "4")
        else:
            crown(client, name, 4)
        return compare(*arguments)

    monkeypatch.setattr(promotion, "compare", meanwhile)
    code, _, error = call("registry", "promote", name, 3, "--data", held_out)
    assert code == 1 and "is now version 4" in error and champion(client, name) == 4


def test_a_slow_write_of_the_alias_does_not_undo_a_later_change(client, name, monkeypatch):
    def slowly(*arguments):
        monkeypatch.undo()
        crown(client, name, 2)
        MlflowClient.set_registered_model_alias(*arguments)

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", slowly)
    crown(client, name, 1)
    assert champion(client, name) == 2 and decisions(name) == [("promoted", 1), ("promoted", 2)]


@pytest.mark.parametrize("step", ["set_registered_model_alias", "set_model_version_tag"])
def test_a_winner_is_not_failed_by_a_loser_who_finishes_its_change(client, name, monkeypatch, step):
    write, collisions = getattr(MlflowClient, step), [MlflowException("UNIQUE constraint failed")]

    def collide(*arguments):
        write(*arguments)
        if collisions:
            raise collisions.pop()

    monkeypatch.setattr(MlflowClient, step, collide)
    crown(client, name, 2)
    assert champion(client, name) == 2


@pytest.mark.parametrize("step", ["set_registered_model_alias", "set_model_version_tag"])
def test_a_change_that_was_cut_short_is_finished_once(
    client, name, held_out, call, monkeypatch, step
):
    def cut_short(change, *arguments):
        def die(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(MlflowClient, step, die)
            change(*arguments)

    crown(client, name, 1)
    crown(client, name, 2)
    cut_short(crown, client, name, 4)
    assert history(name)["pending"] == (4 if step == "set_registered_model_alias" else None)
    assert call("registry", "promote", name, 4, "--data", held_out)[0] == 0
    assert champion(client, name) == 4
    cut_short(rollback, name)
    rollback(name)
    assert champion(client, name) == 2
    cut_short(crown, client, name, 3)
    rollback(name, to=1)
    assert champion(client, name) == 1


def test_rollbacks_walk_back_past_deleted_versions_and_moves_by_hand(client, name):
    for version in 1, 2, 3:
        crown(client, name, version)
    client.delete_model_version(name, "2")
    client.set_registered_model_alias(name, "champion", "4")
    assert [rollback(name)["champion"] for _ in range(2)] == [3, 1]
    assert decisions(name)[-3:] == [("moved by hand", 4), ("rolled back", 3), ("rolled back", 1)]
    with pytest.raises(protositex.UserError, match="no earlier champion"):
        rollback(name)


def test_a_new_model_of_a_deleted_name_starts_afresh(client, name, shelf):
    crown(client, name, 2)
    client.delete_registered_model(name)
    client.create_registered_model(name)
    client.create_model_version(name, shelf[0].source)
    crown(client, name, 1)
    assert decisions(name) == [("promoted", 1)]


def test_odd_labels_and_long_comparisons_are_kept_whole(client, name):
    labels = ["Food & Drink", "Food + Drink", "Price (high)", *(f"é {n}" for n in range(9000))]
    decision = ledger.Decision("refused", 1, "someone", "x" * 10_000, {"labels": labels})
    ledger.append(client, ledger.read(client, name), decision)
    assert ledger.read(client, name).entries[0].decision == decision


def test_the_served_champion_runs_its_own_code_and_answers_as_the_folder_does(
    client, name, model, tmp_path
):
    crown(client, name, 3)
    local = replace(model, thresholds=model.thresholds | {"food": 1.0, "room": 0.2})
    # Comes before any installed copy, and after the one that travels with the model.
    (tmp_path / "protositex.py").write_text("raise ImportError('not installed here')")
    port = servers.free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "--env-manager=local"]
    command += [f"--model-uri=models:/{name}@champion", "--host=127.0.0.1", f"--port={port}"]
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(tmp_path),
        "PYTHONPROFILEIMPORTTIME": "1",
        "TMPDIR": str(tmp_path),
    }

    def ask(rows, **params):
        body = {"dataframe_records": rows, "params": params}
        return requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)

    def alike(answer, expected):
        assert answer.json() == support.roughly({"predictions": expected})

    rows = [{"text": text} for text in TEXTS]
    with servers.serving(command, port, tmp_path / "serve.log", env):
        alike(ask(rows), local.predict(TEXTS))
        alike(ask(rows, evidence=True), local.explain(TEXTS))
        alike(ask(rows, versus="room"), local.explain(TEXTS, versus="room"))
        alike(ask(rows, top_k=1), local.predict(TEXTS, top_k=1))
        assert "food" in ask(rows, thresholds={"food": 0.2}).json()["predictions"][0]["labels"]
        overridden = local.predict(TEXTS, {"food": 0, "room": 0, "staff": 1})
        alike(ask(rows, threshold=0, thresholds={"staff": 1}), overridden)
        for ids in ["a", "b"], [7, 2**60]:
            answer = ask([{"id": one, "text": None} for one in ids]).json()["predictions"]
            assert [(one["id"], max(one["scores"].values())) for one in answer] == [
                (one, 0) for one in ids
            ]
        some = ask([{"id": 7, "text": "a"}, {"text": "b"}]).json()["predictions"]
        assert [one["id"] for one in some] == [7, 2]
        assert "from 0 to 1" in ask(rows, threshold=7).text
        for wrong in ask(rows, thresholds={"fod": 0.2}), ask([{"review": "a"}]):
            assert wrong.status_code == 400

    (code,) = {path.parent for path in tmp_path.rglob("code/protositex")}
    listed = (code.parent / "requirements.txt").read_text()
    assert "protositex" not in listed and "+" not in listed
    assert needed_by(code, (tmp_path / "serve.log").read_text()) <= set(REQUIREMENTS)


def needed_by(code, log):
    """The distributions imported at the top of the library's modules that the server loaded."""
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "protositex.classifier" in loaded
    names = set()
    for path in code.rglob("*.py"):
        if ".".join(path.relative_to(code).with_suffix("").parts) in loaded:
            for node in ast.parse(path.read_text()).body:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    names.add((getattr(node, "module", None) or node.names[0].name).split(".")[0])
    homes = packages_distributions()
    return {homes[name][0].lower() for name in names - sys.stdlib_module_names - {"protositex"}}
