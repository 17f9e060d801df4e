"""The parts of a search that need no cluster."""

import csv
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import yaml
from support import make_rows, prepared

import protositex
from protositex import UserError
from protositex.data.splits import read_splits
from protositex.places import DiskPlace
from protositex.training.config import Config
from protositex.training.events import Evaluated
from protositex.training.job import Hardware
from protositex.training.objective import merit
from protositex.training.prepare import Preparer
from protositex.training.run_folder import Consent, claim
from protositex.training.settings import make_config
from protositex.tuning.drawing import draw
from protositex.tuning.plots import importance
from protositex.tuning.results import write_results
from protositex.tuning.search import Search
from protositex.tuning.space import Choice, Range, Simplex, first_points, loss_weights, read_space
from protositex.tuning.trials import Evaluation, Trial
from ray_jobs.capacity import Nodes, promised_nodes, runs_that_fit

WEIGHTS = {"alphas": Simplex(), "lambdas": Simplex()}


def measures(**overall):
    return {"overall": overall}


@pytest.fixture
def searching(tmp_path, encoder, data):
    @contextmanager
    def begin(size=4, space=WEIGHTS, **settings):
        def configure(changes):
            return make_config({"encoder": encoder, "steps": 20, **settings, **changes})

        config = configure({})
        with claim(DiskPlace(tmp_path)) as folder:
            preparer = Preparer(read_splits(data, config, 0), folder, Hardware(0, False))
            base = preparer.begin(config, Consent(), space=repr(space))
            yield Search(
                base, preparer, configure, space, first_points(space, config, Config()), size
            )

    return begin


def play(search, scores, status="finished"):
    """Takes the next trial, and gives it these scores and a checkpoint."""
    trial, job = search.next_trial()
    (job.checkpoints / "step-1" / "manifest.json").write_json({})
    for step, score in enumerate(scores, 1):
        search.record(trial, Evaluated(step, measures(macro_f1=score), []))
    if status != "running":
        search.end(trial, status, "it broke" if status == "failed" else "")
    return job


def test_weights_are_drawn_evenly_over_the_simplex():
    generator = np.random.default_rng(0)
    points = np.array([Simplex().value(list(pair)) for pair in generator.random((6000, 2))])
    assert points.min() >= 0 and np.allclose(points.sum(1), 1)
    # Each corner's triangle, where one weight is over a half, is a quarter of the area.
    assert (points > 0.5).mean(0) == pytest.approx([0.25] * 3, abs=0.02)
    for point in points[:50].tolist():
        assert Simplex().value(Simplex().drawn(point)) == pytest.approx(point, abs=2e-3)


def test_draws_move_towards_what_scored_well_and_the_plot_names_it():
    space, trials = {"alphas": Simplex(), "prototypes": Range(2, 9, False)}, []
    for number in range(40):
        settings = draw(space, trials, seed=0)
        scored = [Evaluation(1, settings["alphas"][2], {})]
        trials.append(Trial(number, "drawn", settings, "finished", evaluations=scored))
    scores = np.array([trial.best.merit for trial in trials])
    assert scores[20:].mean() > 0.55
    shares = importance(space, trials, scores)
    assert max(shares, key=shares.get) == "α3 classification"


def test_the_default_point_and_the_papers_come_first_and_then_the_users():
    points = first_points(WEIGHTS, Config(alphas="0.2,0.2,0.6"), Config())
    assert list(points) == ["defaults", "paper", "given"]
    assert points["defaults"] == {"alphas": [0.3, 0.1, 0.6], "lambdas": [0.6, 0.1, 0.3]}
    assert points["paper"] == {"alphas": [0.01, 0.98, 0.01], "lambdas": [0.6, 0.2, 0.2]}
    assert list(first_points(WEIGHTS, Config(), Config())) == ["defaults", "paper"]


def test_weights_that_cannot_matter_are_left_out_with_a_word():
    space, (word,) = loss_weights(Config(), has_spans=False)
    assert list(space) == ["alphas"] and "lambdas are left out" in word
    assert loss_weights(make_config({"recipe": "baseline"}), has_spans=True)[0] == {}


def test_a_space_takes_lists_and_ranges_of_any_setting(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "prototypes: {low: 2, high: 8}\nlearning-rate: {low: 1e-5, high: 1e-3, log: true}\n"
        "theme_weight: {low: 0, high: 1}\nlambdas: [[0, 0, 1], '0.5,0,0.5']\n"
    )
    space = read_space(tmp_path / "space.yaml", make_config)
    assert space["lambdas"] == Choice([[0, 0, 1], [0.5, 0, 0.5]])
    drawn = draw(space, [], seed=1)
    assert isinstance(drawn["prototypes"], int) and 0 < drawn["theme_weight"] < 1
    assert make_config(drawn).learning_rate == drawn["learning_rate"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("protoypes: [2]", "Did you mean 'prototypes'"),
        ("prototypes: [0, 4]", "under prototypes: prototypes cannot be 0"),
        ("prototypes: 4", "Give a list of values"),
        ("prototypes: {low: 8, high: 2}", "low must be less than high"),
        ("theme_weight: {low: 0, high: 1, log: true}", "above 0"),
        ("objective: [macro_f1, accuracy]", "the same in all trials"),
    ],
)
def test_a_bad_space_is_named(tmp_path, entry, message):
    (tmp_path / "space.yaml").write_text(entry)
    with pytest.raises(UserError, match=message):
        read_space(tmp_path / "space.yaml", make_config)


def test_any_state_that_meets_the_floors_beats_any_that_misses_one():
    config = make_config({"floor": "accuracy=95"})
    ranked = [(0.9, 0.5), (0.9, 0.94), (0.1, 0.95), (0.2, 0.99)]
    merits = [merit(measures(macro_f1=f1, accuracy=other), config) for f1, other in ranked]
    assert merits == sorted(set(merits))
    config = make_config({"objective": "calibration_error"})
    assert merit(measures(calibration_error=0.1), config) > merit(
        measures(calibration_error=0.2), config
    )


def test_the_objective_chooses_the_state_that_is_kept(encoder, data):
    events = []
    model = protositex.train(
        data,
        encoder=encoder,
        steps=20,
        warm_up=0.2,
        objective="calibration_error",
        report=events.append,
    )
    errors = {
        one.step: one.measures["overall"]["calibration_error"]
        for one in events
        if isinstance(one, Evaluated)
    }
    assert len(set(errors.values())) == 4 and model.training["step"] == min(errors, key=errors.get)


def test_an_autoscalers_nodes_count_before_they_are_up(monkeypatch):
    monkeypatch.setenv("PROTOSITEX_AUTOSCALING", "nodes=8,cpus=6,gpus=1")
    assert [(one.count, one.cpus, one.gpus) for one in promised_nodes()] == [(8, 6, 1)]
    monkeypatch.setenv("PROTOSITEX_AUTOSCALING", "8")
    with pytest.raises(UserError, match="Write nodes=8"):
        promised_nodes()


def test_a_measure_that_the_data_cannot_give_is_refused_before_training(tmp_path, encoder):
    rows = [{"text": row["text"], "labels": row["labels"]} for row in make_rows(40, 0)]
    with (
        pytest.raises(UserError, match="no validation row has any"),
        prepared(rows, tmp_path, encoder=encoder, objective="pointing"),
    ):
        pass


def test_the_best_evaluation_wins_and_not_the_last(tmp_path, searching):
    with searching() as search:
        jobs = [
            play(search, [0.6, 0.6]),
            play(search, [0.8, 0.5]),
            play(search, [0.4], "pruned"),
            play(search, [0.9], "failed"),
        ]
        assert search.next_trial() is None
        best, job = search.conclude()
        write_results(search, job.config)
    assert (best.number, best.best.step, job.competes) == (1, 1, False)
    assert [one.checkpoints.exists() for one in jobs] == [False, True, False, False]
    assert len({one.corpora for one in jobs}) == 1
    assert make_config({}, tmp_path / "best.yaml") == job.config
    assert yaml.safe_load((tmp_path / "best.yaml").read_text())["alphas"] == [0.01, 0.98, 0.01]
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert [row["macro_f1"] for row in rows] == ["0.6", "0.8", "0.4", "0.9"]
    assert (tmp_path / "search.png").read_bytes().startswith(b"\x89PNG")


def test_an_interrupted_search_takes_up_its_unfinished_trial_first(searching):
    with searching() as search:
        play(search, [0.5]), play(search, [0.4], "pruned")
        broken = play(search, [0.7], "running")
    with searching() as search:
        assert search.trials_left == 2
        _, job = search.next_trial()
        assert (job.trial, job.config) == (2, broken.config) and job.checkpoints.exists()
        assert search.next_trial()[1].config.alphas != broken.config.alphas
    with pytest.raises(UserError, match="seed 0, not 1"), searching(seed=1):
        pass


def test_no_settings_are_tried_twice_and_those_that_disagree_fail_alone(searching):
    space = {"heads": Choice([3, 4])}
    with searching(size=8, space=space, recipe="paper") as search:
        while found := search.next_trial():
            search.end(found[0], "finished")
    assert [(one.settings["heads"], one.status) for one in search.trials] == [
        (4, "finished"),
        (3, "failed"),
    ]


def test_a_fault_that_fails_every_trial_ends_the_search_until_it_is_mended(searching):
    with searching(size=20) as search:
        for _ in range(4):
            play(search, [], "failed")
        assert search.next_trial() is None
        with pytest.raises(UserError, match="it broke"):
            search.conclude()
    with searching(size=20) as search:
        assert search.trials_left == 20 and search.next_trial()[0].number == 0


def test_trials_fill_the_gpus_and_a_request_that_never_fits_is_refused(tmp_path, encoder, data):
    nodes = [Nodes(cpus=0, gpus=0, memory=1e12, count=1), Nodes(8, 2, 1e12, count=3)]
    with prepared(data, tmp_path, encoder=encoder) as job:

        def room(workers=1, share=1.0, cpus=1, nodes=nodes):
            setup = replace(job.setup, workers=workers, on_gpu=True)
            return runs_that_fit(
                replace(job, setup=setup, config=Config(worker_gpus=share)), nodes, cpus
            )

        assert [room(), room(workers=4), room(share=0.3), room(share=0.1)] == [6, 1, 18, 24]
        assert room(share=0.1, nodes=[Nodes(8, 2, memory=6e9, count=3)]) == 6
        with pytest.raises(UserError, match="room for 6 workers with 1 CPU and 1 GPU each, and 7"):
            room(workers=7)
        with pytest.raises(UserError, match="room for 0 workers"):
            room(cpus=9)
