"""What `submit` does before it reaches a cluster: parsing, staging, and keeping secrets."""

import shutil
from pathlib import Path

import pytest
import yaml
from servers import free_port

import protositex
from protositex.errors import UserError
from protositex.model.pretrained import load_encoder, load_tokenizer
from protositex_cli.job_command import parse_command, stage_command
from ray_jobs import job_settings
from ray_jobs.preflight import Needs, check_cluster
from tracking import s3
from tracking.credentials import without_secrets


def staged(*words, staging=None, shared=()):
    return stage_command(parse_command([str(word) for word in words]), staging, list(shared))


def value_of(flag, words):
    (value,) = [word.partition("=")[2] for word in words if word.startswith(f"{flag}=")]
    return value


def test_the_same_content_gives_the_same_command(tmp_path, data, encoder, s3_folder, monkeypatch):
    mine = shutil.copytree(data, tmp_path / "mine")
    (mine / "salaries.csv").write_text("not a split")
    (tmp_path / "c.yaml").write_text(f"encoder: {encoder}\nepochs: 2\n")
    flags = ["--out", s3_folder, "--config", tmp_path / "c.yaml", "--no-quoting", "--overwrite"]
    words, needs = staged("train", mine, *flags)

    assert {"--no-quoting", "--overwrite"} <= set(words)
    assert needs.reads == [words[1], value_of("--config", words), value_of("--encoder", words)]
    assert all(location.startswith(f"{s3_folder}/staged/") for location in needs.reads)
    assert sorted(s3.list_objects(words[1])) == ["test.jsonl", "train.jsonl", "validation.jsonl"]
    assert "model.safetensors" in s3.list_objects(value_of("--encoder", words))
    assert parse_command(words).words() == words

    with monkeypatch.context() as patch:
        patch.setattr("ray_jobs.staging._copy", lambda *_: pytest.fail("copied again"))
        assert staged("train", data, *flags)[0] == words
    (mine / "test.jsonl").write_text('{"text": "other", "labels": []}\n')
    changed, _ = staged("train", mine, *flags)
    assert changed[1] != words[1] and changed[2:] == words[2:]


def test_trust_and_a_config_files_descriptions_reach_the_job(tmp_path, data, encoder):
    (tmp_path / "words.yaml").write_text("food: soup\n")
    (tmp_path / "c.yaml").write_text(f"recipe: pair\ndescriptions: {tmp_path / 'words.yaml'}\n")
    command = ["train", data, "--out", tmp_path / "out", "--config", tmp_path / "c.yaml"]
    words, _ = staged(*command, "--encoder", encoder, "--trust-remote-code")
    copy = Path(value_of("--descriptions", words))
    assert "--trust-remote-code" in words and copy.is_relative_to(tmp_path / "out")
    assert yaml.safe_load(copy.read_text()) == {"food": "soup"}


def test_a_copy_that_was_cut_short_is_made_again(tmp_path, trained, data):
    command = ["predict", trained(), data / "test.jsonl", "--out", tmp_path / "o.jsonl"]
    words, _ = staged(*command, "--threshold", "0.3", "--threshold", "food=0.1")
    assert words[-3:] == ["--threshold=0.3", "--threshold=food=0.1", "--workers=auto"]
    copy = Path(words[2])
    copy.write_text("half")
    copy.parent.with_suffix(".json").unlink()
    staged(*command)
    assert copy.read_bytes() == (data / "test.jsonl").read_bytes()
    assert not (Path(words[1]) / "run.json").exists()


def test_what_the_cluster_can_reach_already_is_not_copied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words, needs = staged(
        "predict", "models:/m@champion", "texts", "--out", "o.jsonl", shared=[Path()]
    )
    assert needs.reads == [str(tmp_path / "texts"), "models:/m@champion"]
    assert value_of("--out", words) == str(tmp_path / "o.jsonl") and not list(tmp_path.iterdir())


def test_a_hub_encoder_stays_at_the_revision_first_staged(tmp_path, data, encoder, monkeypatch):
    repository = tmp_path / "hub" / "models--team--tiny"
    (repository / "refs").mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def submit_after_publishing(revision, out):
        shutil.copytree(encoder, repository / "snapshots" / revision, dirs_exist_ok=True)
        (repository / "refs" / "main").write_text(revision)
        words, _ = staged("train", data, "--out", tmp_path / out, "--encoder", "team/tiny")
        return value_of("--encoder", words)

    first = submit_after_publishing("a" * 40, "run")
    assert first == str(tmp_path / "run" / "staged" / f"team--tiny@{'a' * 40}")
    assert load_encoder(first).size == 32 and len(load_tokenizer(first)) > 10
    assert submit_after_publishing("b" * 40, "run") == first
    assert submit_after_publishing("b" * 40, "other").endswith("b" * 40)


def test_a_model_to_start_from_is_staged_in_place_of_an_encoder(tmp_path, data, trained):
    (tmp_path / "c.yaml").write_text(f"start_from: {trained()}\n")
    words, _ = staged("train", data, "--out", tmp_path / "run", "--config", tmp_path / "c.yaml")
    assert protositex.load(value_of("--from", words)).labels == ["food", "room", "staff"]
    assert "--encoder" not in " ".join(words)


def test_the_encoders_of_a_space_are_staged_too(tmp_path, data, encoder):
    (tmp_path / "space.yaml").write_text(f"prototypes: [2, 4]\nencoder: [{encoder}, s3://b/e]\n")
    flags = ["--out", tmp_path / "run", "--encoder", encoder, "--space", tmp_path / "space.yaml"]
    words, needs = staged("tune", data, *flags)
    space = yaml.safe_load(Path(value_of("--space", words)).read_text())
    assert space == {"prototypes": [2, 4], "encoder": [value_of("--encoder", words), "s3://b/e"]}
    assert "s3://b/e" in needs.reads


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate model file", "a job is one of"),
        ("train data --out run --epocs 3", "Did you mean '--epochs'"),
        ("train data --out run --epochs -1", "epochs cannot be"),
        ("train nowhere --out run", "nowhere does not exist"),
        ("train data --out gs://bucket/run", "neither a path nor an s3:// URI"),
        ("predict model --text soup", "needs a FILE and an --out"),
        ("train s3://key:hunter2@bucket/data --out run", "seems to hold a password"),
        ("train data --out=s3://key:hunter2/x@bucket/run", "seems to hold a password"),
    ],
)
def test_mistakes_are_refused_before_anything_is_copied(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message) as refusal:
        staged(*words.split())
    assert "hunter2" not in str(refusal.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "uri",
    [
        "https://me:hunter2@mlflow.example.com",
        "postgresql+psycopg://me:p@ss/hunter2@db/mlflow",
        "postgresql://db/mlflow?user=me&password=hunter2",
    ],
)
def test_no_secret_is_sent_or_shown(monkeypatch, uri):
    secrets = ["AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN", "MLFLOW_TRACKING_PASSWORD", "HF_TOKEN"]
    for name in secrets:
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://store.example.com")
    env, withheld = job_settings.job_environment(with_servers=True)
    assert "hunter2" not in str(env) and withheld == ["MLFLOW_TRACKING_URI"]
    assert env["AWS_ENDPOINT_URL"] == "http://store.example.com"
    assert "AWS_ENDPOINT_URL" not in job_settings.job_environment(with_servers=False)[0]
    assert "hunter2" not in without_secrets(f"request to {uri} failed")


def test_the_check_names_what_a_node_lacks(tmp_path):
    def problem(**needs):
        return check_cluster(Needs(**{"out_folder": str(tmp_path)} | needs)).problem

    (tmp_path / "file").touch()
    assert "MLFLOW_TRACKING_URI is not set" in problem(variables=["MLFLOW_TRACKING_URI"])
    assert "a disk that all nodes share" in problem(witness=str(tmp_path / "unseen"))
    assert "nothing at /nowhere" in problem(reads=["/nowhere"])
    assert "cannot write to" in problem(out_folder=str(tmp_path / "file" / "run"))


def test_the_check_finds_a_tracker_that_is_down_and_hides_its_password(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    problem = check_cluster(Needs(out_folder=str(tmp_path), tracker=True)).problem
    assert "the head cannot use MLflow" in problem and "127.0.0.1" in problem
    assert "hunter2" not in problem
