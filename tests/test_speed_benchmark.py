import json
from statistics import fmean

import pytest

from benchmarks.speed.__main__ import main
from benchmarks.speed.contest import CONTENDERS
from benchmarks.speed.inputs import GENRES, generate, write_random_encoder
from benchmarks.speed.timing import Task
from protositex import UserError
from protositex.model.pretrained import load_tokenizer
from protositex.training.learner import Learner


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_random_encoder(folder, "tiny")
    return str(folder)


@pytest.mark.parametrize("genre", GENRES.values())
def test_generated_documents_have_their_genres_length(tiny, genre):
    tokenizer = load_tokenizer(tiny)
    texts = [document.text for document in generate(tokenizer, genre, 500)]
    lengths = [len(ids) for ids in tokenizer(texts)["input_ids"]]
    assert fmean(lengths) == pytest.approx(genre.mean, rel=0.1) and max(lengths) < 512


def test_the_products_timed_steps_hold_one_clustering_phase(tiny, monkeypatch):
    seen, cluster = [], Learner.cluster
    monkeypatch.setattr(Learner, "cluster", lambda *own: seen.append(own[1]) or cluster(*own))
    monkeypatch.setattr(Task, "clock", lambda task: seen.append("clock") or len(seen))
    task = Task(tiny, GENRES["tweets"], 200, None, 4, steps=10, job_steps=200, cpu_time=True)
    (figure,) = CONTENDERS["train"]["protositex"](task)
    assert seen == [0, "clock", 10, "clock"] and figure.documents_per_second == 10 * 4 / 2


@pytest.mark.parametrize("peer", ["pipeline", "sorted-loop", "usual-trainer", "tuned-trainer"])
def test_each_peer_gives_a_figure(tiny, peer):
    task = Task(tiny, GENRES["reviews"], 64, None, 2, steps=2, job_steps=40, cpu_time=True)
    figures = list((CONTENDERS["train"] | CONTENDERS["predict"])[peer](task))
    assert figures and all(figure.documents_per_second > 0 for figure in figures)


def test_the_command_prints_and_writes_its_figures(tmp_path, capsys):
    row, out = "predict/tweets/protositex", tmp_path / "figures.json"
    main([row, "--random-weights=tiny", "--tokens=1000", "--threads=1", f"--out={out}"])
    figure = json.loads(out.read_text())["figures"][row][0]
    assert f"| {row} | fp32 |  | {figure['documents_per_second']:,.1f} |" in capsys.readouterr().out
    with pytest.raises(UserError, match="matches none"):
        main(["serve/*", "--random-weights"])
