import json
from dataclasses import replace

import pytest
import torch
from support import (
    EXACT,
    FAST,
    TOPICS,
    largest_difference,
    make_encoder,
    make_rows,
    model_weights,
    prepared,
)

import protositex
from protositex import UserError
from protositex.training import loop
from protositex.training.config import Config
from protositex.training.events import Evaluated, Stepped
from protositex.training.judging import whole_encoder
from protositex.training.learner import Learner
from protositex.training.pace import Pace
from protositex.training.plan import make_plan
from protositex.training.seeding import clause_text, evidence_by_label
from protositex.training.settings import make_config
from protositex.training.starting import initialise_head


@pytest.mark.parametrize("multi_label", [True, False])
@pytest.mark.parametrize("recipe", ["default", "paper", "baseline"])
def test_each_recipe_learns(trained, recipe, multi_label):
    model = protositex.load(trained(recipe, multi_label))
    assert model.spec.multi_label == multi_label
    unseen = make_rows(60, 9, single_label=not multi_label)
    assert model.evaluate(unseen)["overall"]["macro_f1"] > 0.9


def test_a_binary_task_trains_on_an_encoder_that_cannot_be_packed(tmp_path):
    rows = [
        {"text": row["text"], "label": int("food" in row["labels"])} for row in make_rows(200, 0)
    ]
    model = protositex.train(rows, encoder=make_encoder(tmp_path, "mpnet"), steps=80, **FAST)
    records = model.predict(["the soup was so cold.", "the bed was so nice."])
    assert [record["labels"] for record in records] == [["1"], ["0"]]


def test_the_equations_as_printed_can_be_trained_and_explained(encoder, data):
    printed = {
        "mask_attention": False,
        "softmax_labels": True,
        "sum_and_clamp": True,
        "clamp_targets": False,
    }
    model = protositex.train(
        data, encoder=encoder, recipe="paper", initialiser="random", steps=10, **printed
    )
    evidence = model.explain("the soup was cold, the bed was nice.", thresholds=0.0)[0]["evidence"]
    assert len(evidence) == 3
    for entry in evidence:
        total = entry["bias"] + sum(clause["contribution"] for clause in entry["clauses"])
        assert total == pytest.approx(entry["logit"], abs=1e-4)


@pytest.mark.parametrize("single_label", [False, True])
def test_labels_with_one_two_and_five_examples_are_learned(encoder, single_label):
    texts = {
        "parking": ["the garage was full"],
        "spa": [f"the sauna was {degree} hot" for degree in ("very", "so")],
        "lift": [
            f"the lift was {degree} broken"
            for degree in ("very", "so", "quite", "really", "rather")
        ],
    }
    rare = [
        {"text": f"we left early. {text}.", "labels": [label]}
        for label in texts
        for text in texts[label]
    ]
    model = protositex.train(
        [*make_rows(192, 0, single_label=single_label), *rare], encoder=encoder, **FAST
    )
    assert [one["labels"] for one in model.predict([row["text"] for row in rare])] == [
        row["labels"] for row in rare
    ]
    for label, own in texts.items():
        (prototype,) = [one for one in model.prototypes if one.label == label]
        assert {exemplar.text for exemplar in prototype.exemplars} == {f"{text}." for text in own}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_accumulation_and_recomputation_change_no_weight(tmp_path, encoder, data, recipe):
    common = {"encoder": encoder, "recipe": recipe, "steps": 10, "batch_size": 6, **EXACT}
    protositex.train(data, tmp_path / "whole", **common)
    protositex.train(
        data, tmp_path / "cut", accumulation=7, activation_checkpointing=True, **common
    )
    assert largest_difference(*(model_weights(tmp_path / name) for name in ("whole", "cut"))) < 5e-5


def test_the_loss_is_the_weighted_sum_of_its_terms(encoder, data):
    events = []
    weights = {"lambdas": (0.5, 0.3, 0.2), "alphas": (0.1, 0.2, 0.7), "theme_weight": 0.4}
    protositex.train(data, encoder=encoder, steps=5, warm_up=0.2, report=events.append, **weights)
    metrics = [event.metrics for event in events if isinstance(event, Stepped)][1]

    def weighted(phase, **terms):
        return pytest.approx(
            sum(w * metrics[f"{phase}/{name}"] for name, w in terms.items()), abs=1e-5
        )

    assert metrics["classification/total"] == weighted(
        "classification", clause=0.5, sentence=0.3, document=0.2, theme=0.4
    )
    assert metrics["clustering/total"] == weighted(
        "clustering", proximity=0.1, load_balance=0.2, diversity=0.2, classification=0.7
    )


def test_training_stops_early_and_ships_the_best_state(tmp_path, encoder, data, monkeypatch):
    scores, states, evaluate = iter([0.5, 0.9, 0.6, 0.6, 0.6]), {}, loop.evaluate_state

    def scripted(learner, step):
        event = evaluate(learner, step)
        event.measures["overall"]["macro_f1"] = next(scores)
        states[step] = whole_encoder(learner).state_dict()
        return event

    monkeypatch.setattr(loop, "evaluate_state", scripted)
    model = protositex.train(
        data, tmp_path, encoder=encoder, steps=40, warm_up=0.2, classification_steps=4, patience=3
    )
    assert list(states) == [12, 16, 20, 24, 28]
    assert largest_difference(model.encoder.state_dict(), states[16]) == 0
    assert sorted(int(path.name[5:]) for path in (tmp_path / "checkpoints").iterdir()) == [
        16,
        24,
        28,
    ]


def test_saved_scores_are_those_of_evaluate(model, data):
    saved, found = model.training["scores"]["test"], model.evaluate(data / "test.jsonl")
    assert saved["overall"] == pytest.approx(found["overall"], abs=1e-5)
    assert saved["per_label"] == found["per_label"]


def test_prototypes_stay_distinct_and_are_the_means_of_their_exemplars(encoder, data):
    # With a clause as its own context, an exemplar's text alone gives its vector.
    model = protositex.train(data, encoder=encoder, context="clause", prototypes=3, **FAST)
    assert len(model.prototypes) == 9
    assert len(model.head.prototypes.flatten(0, 1).round(decimals=2).unique(dim=0)) == 9
    for prototype in model.prototypes:
        examples = model.tokeniser(
            [protositex.Document(0, one.text) for one in prototype.exemplars]
        )
        vectors = protositex.model.encoder.encode(model.encoder, examples, "fp32")
        mean = torch.nn.functional.normalize(model.head.unit_vectors(vectors).mean(0), dim=0)
        torch.testing.assert_close(
            model.head.prototypes.flatten(0, 1)[prototype.row], mean, atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_exemplars_are_distinct_slices_of_training_documents(trained, recipe):
    rows = {row["id"]: row for row in make_rows(200, 0, "train")}
    prototypes = protositex.load(trained(recipe)).prototypes
    cited = [(one.label, exemplar.text) for one in prototypes for exemplar in one.exemplars]
    assert len(cited) == len(set(cited))
    for prototype in prototypes:
        assert prototype.name and 1 <= len(prototype.exemplars) <= 5
        for exemplar in prototype.exemplars:
            assert rows[exemplar.id]["text"][exemplar.start : exemplar.end] == exemplar.text
            assert prototype.label in [None, *rows[exemplar.id]["labels"]]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_contact_details_reach_neither_the_model_nor_the_events(tmp_path, encoder, recipe):
    secrets = ["ann@example.com", "+44 20 7946 0123", "4111111111111111"]
    rows = [{"text": f"the garage was full {secret}", "labels": ["parking"]} for secret in secrets]
    rows += [row | {"id": "ann@example.com"} for row in make_rows(30, 0)]
    events = []
    model = protositex.train(
        rows,
        tmp_path,
        encoder=encoder,
        recipe=recipe,
        steps=10,
        report=events.append,
    )
    shown = repr([event for event in events if isinstance(event, Evaluated)])
    shown += (tmp_path / "model" / "prototypes.json").read_text()
    assert "soup" in shown
    assert not any(part in shown for part in ("example.com", "garage"))
    assert "parking" in model.explain(rows[0]["text"], thresholds=0.0)[0]["labels"]


def test_a_diverging_run_stops_with_the_remedy(tmp_path, encoder, data):
    with pytest.raises(UserError, match="--learning-rate"):
        protositex.train(data, tmp_path, encoder=encoder, steps=50, learning_rate=1e30)
    assert not (tmp_path / "model").exists()


def test_training_leaves_the_callers_random_state_alone(encoder, data):
    before = torch.get_rng_state()
    protositex.train(data, encoder=encoder, steps=2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("documents", [3, 200, 1346, 50_000, 2_000_000])
def test_the_schedule_scales_with_the_data(documents):
    plan = make_plan(Config(), documents, has_prototypes=True)
    evaluations = [step for step in range(1, plan.steps + 1) if plan.evaluates_after(step)]
    assert plan.steps >= 200 and plan.steps * plan.batch_size >= 3 * documents
    assert 4 <= len(evaluations) <= 12
    assert plan.clustering_steps_before(plan.warm_up_steps) > 0
    assert evaluations[0] > plan.warm_up_steps
    assert (plan.phase_steps, plan.clustering_steps) <= (100, 10)


def test_each_epoch_holds_each_document_once():
    plan = make_plan(Config(batch_size=4), 10, has_prototypes=True)
    order = [index for step in range(5) for index in plan.batch(step)]
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]


def test_without_spans_the_prototypes_start_at_the_clauses_that_carry_their_labels(
    tmp_path, encoder
):
    rows = [{"text": row["text"], "labels": row["labels"]} for row in make_rows(300, 0)]
    with prepared(rows, tmp_path, encoder=encoder) as job:
        learner = Learner(job)
        initialise_head(learner)
        sample = learner.encode(learner.corpus, range(100))
    found = evidence_by_label(learner.head, sample, job.spec.labels)
    right = [
        clause_text(sample, row).split()[1] in TOPICS[label]
        for label, own in zip(job.spec.labels, found, strict=True)
        for row in own
    ]
    # One clause in three or four is the right one.
    assert sum(right) / len(right) > 0.75


def test_without_alternation_the_prototypes_move_in_classification_steps(tmp_path, encoder, data):
    with prepared(data, tmp_path, encoder=encoder, alternate=False) as job:
        learner = Learner(job)
        before = learner.head.prototypes.clone()
        learner.classify(0)
    assert not any(map(job.plan.clustering_steps_before, range(job.plan.steps)))
    assert (learner.head.prototypes - before).abs().max() > 1e-6


def test_hours_on_a_cpu_bring_the_name_of_a_smaller_encoder(tmp_path, encoder, data):
    with prepared(data, tmp_path, encoder=encoder) as job:
        forecasts = []
        for seconds in (0.1, 30):
            pace = Pace(replace(job, encoder_parameters=355_000_000), Learner(job).corpus)
            for step in range(3):
                pace.record(step, seconds)
            forecasts.append(pace.forecast(3))
    assert "a minute" in forecasts[0] and "--encoder" not in forecasts[0]
    assert "hours" in forecasts[1] and "--encoder distilbert/distilroberta-base" in forecasts[1]


def test_flags_override_the_file_which_overrides_the_recipe(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("recipe: paper\nbatch-size: 8\nlearning_rate: 2e-5\nseed: 1\nepochs: 2\n")
    config = make_config({"seed": "2", "steps": "5"}, file)
    assert (config.lambdas, config.batch_size, config.learning_rate) == ((0.6, 0.2, 0.2), 8, 2e-5)
    assert (config.seed, config.steps, config.epochs) == (2, 5, None)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batch_sise": 8}, "no setting 'batch_sise'. Did you mean 'batch_size'"),
        ({"batch_size": 0}, "batch_size cannot be 0"),
        ({"lambdas": [1, 1, 1]}, "must sum to 1"),
        ({"recipe": "paper", "heads": 3}, "heads must divide"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, settings, message):
    (tmp_path / "config.yaml").write_text(json.dumps(settings))
    with pytest.raises(UserError, match=message):
        make_config({}, tmp_path / "config.yaml")
