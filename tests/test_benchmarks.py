import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import support
import yaml
from scipy.stats import friedmanchisquare

from benchmarks import accuracy, runs
from benchmarks.cells import make_cells
from benchmarks.plan import read_plan
from benchmarks.runs import Data, Run, perform
from benchmarks.significance import rank
from benchmarks.table import as_markdown, summarise
from protositex import UserError
from protositex.storage import read_json, write_json

PLANS = sorted((support.ROOT / "benchmarks" / "plans").glob("*.yaml"))


def write_plan(folder, **plan):
    (folder / "plan.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    return folder / "plan.yaml"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """The command sets these for its processes."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets") / "toy"
    folder.mkdir()
    for seed, (split, size) in enumerate({"train": 40, "validation": 12, "test": 9}.items()):
        support.write_jsonl(folder / f"{split}.jsonl", support.make_rows(size, seed, split))
    return folder.parent


@pytest.mark.parametrize("path", PLANS, ids=lambda path: path.stem)
def test_shipped_plans_hold_valid_and_distinct_settings(path, tmp_path):
    cells = make_cells(read_plan(path), tmp_path, tmp_path)
    for cell in cells:
        assert len({run.config for run in cell.trials}) == len(cell.candidates)
        assert (cell.trials[0].config.recipe == "baseline") == (cell.recipe == "baseline")
    untuned = [(cell.row, cell.trials[0].config) for cell in cells if len(cell.trials) == 1]
    assert len(set(untuned)) == len(untuned)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"recipes": {"default": [{}, {"steps": 9}], "baseline": {}}}, "equally many"),
        ({"recipes": {"default": {"step": 9}}}, "recipe default: .* Did you mean 'steps'"),
        ({"recipes": {"default": {"seed": 9}}}, "Leave `seed` out"),
        ({"recipes": {"../up": {}}}, "recipes.../up"),
        ({"recipes": {"default": {}}, "curves": {"all": ["paper"]}}, "'paper' is not among"),
    ],
)
def test_a_bad_plan_is_refused(tmp_path, plan, message):
    with pytest.raises(UserError, match=message):
        read_plan(write_plan(tmp_path, rows={"toy": {}}, **plan))


def test_the_command_chooses_carries_on_and_knows_stale_runs(tmp_path, sets, encoder):
    plan = write_plan(
        tmp_path,
        settings={"encoder": encoder, "steps": 2, **support.FAST},
        rows={"toy": {}, "toy+spans": {"set": "toy", "spans": True}},
        recipes={"default": {}, "baseline": [{}, {"steps": 3}]},
        curves={"both": ["default", "baseline"]},
    )
    out = tmp_path / "out"
    command = [str(plan), f"--data={sets}", f"--out={out}", "--jobs=2"]
    accuracy.main(command)

    def models():
        return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*/model/model.json")}

    trained = models()
    # The two rows share the baseline's two candidates.
    assert len(trained) == 4
    assert all(set(read_json(one)["training"]["scores"]) == {"validation"} for one in trained)
    assert not [*out.rglob("test.*"), *out.rglob("checkpoints")]
    assert (out / "plan/toy/both.png").read_bytes().startswith(b"\x89PNG")
    assert (out / "plan/toy/baseline").resolve() == (out / "plan/toy+spans/baseline").resolve()
    plain, baseline, with_spans, _ = read_json(out / "plan/validation.json")["cells"]
    assert baseline["mean"]["macro_f1"] == max(baseline["validation_scores"])
    assert "pointing" in plain["mean"] and "pointing" not in baseline["mean"]
    for row, uses_spans in (("toy", False), ("toy+spans", True)):
        first = json.loads(
            (out / "plan" / row / "default/history.jsonl").read_text().split("\n")[0]
        )
        # Without spans, the sentence loss has no weight, and the clause loss that of `lambdas`.
        terms = [first[f"classification/{name}"] for name in ("clause", "sentence", "document")]
        weights = (0.6, 0.1, 0.3) if uses_spans else (0.6, 0, 0.4)
        theme = 0.05 * first.get("classification/theme", 0)
        assert first["classification/total"] == pytest.approx(np.dot(weights, terms) + theme)
    assert with_spans["models"][0]["prototypes"] >= 3

    write_plan(tmp_path, **yaml.safe_load(plan.read_text()) | {"curves": {}})
    accuracy.main([*command, "--test"])
    assert models() == trained
    assert len(list(out.glob("runs/*/*/test.json"))) == 3
    assert all(cell["mean"] for cell in read_json(out / "plan/test.json")["cells"])

    for name in ("default", "baseline"):
        origin = out / "plan/toy" / name / "origin.json"
        write_json(origin, read_json(origin) | {"code": "earlier"})
    with pytest.raises(UserError, match=r"2 of the runs.*other code or data"):
        accuracy.main(command)
    accuracy.main([*command, "--redo", "--keep=baseline"])
    redone = [path.parent.parent for path, time in models().items() if time != trained[path]]
    assert redone == [(out / "plan/toy/default").resolve()]
    assert not (redone[0] / "test.json").exists()
    assert "| toy | baseline † |" in (out / "plan/validation.md").read_text()

    changed = shutil.copytree(sets, tmp_path / "changed")
    support.write_jsonl(changed / "toy/train.jsonl", support.make_rows(40, 7))
    with pytest.raises(UserError, match="4 of the runs"):
        accuracy.main([*command, f"--data={changed}"])


def test_a_failed_run_fails_the_command_and_leaves_a_gap(tmp_path, sets, encoder):
    recipes = {"default": {"encoder": encoder, "task": "single-label"}}
    plan = write_plan(tmp_path, rows={"toy": {}}, recipes=recipes)
    with pytest.raises(UserError, match="1 of the runs failed"):
        accuracy.main([str(plan), f"--data={sets}", f"--out={tmp_path}"])
    assert read_json(tmp_path / "plan/validation.json")["cells"][0]["mean"] == {}


def test_a_row_can_take_part_of_each_split(tmp_path, sets):
    plan = write_plan(tmp_path, rows={"toy": {"validation": 5, "test": 4}}, recipes={"default": {}})
    (cell,) = make_cells(read_plan(plan), sets, tmp_path)
    splits = cell.trials[0].data.read()
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (40, 5, 4)


def test_the_history_survives_a_resume(tmp_path, sets, encoder, monkeypatch):
    settings = {"encoder": encoder, "recipe": "baseline", "steps": 8, "warm_up": 0, "seed": 0}
    run = Run(tmp_path, Data(sets, "toy", False, (None, None, None), False), settings)
    train, steps = runs.train, []

    def stopping_once(*data, report, **settings):
        def watch(event):
            report(event)
            if type(event).__name__ == "Stepped":
                steps.append(event.step)
                if len(steps) == 6:
                    raise support.Interruption

        return train(*data, report=watch, **settings)

    monkeypatch.setattr(runs, "train", stopping_once)
    with pytest.raises(support.Interruption):
        perform(run, "validation")
    assert run.figures("validation") is None
    perform(run, "validation")
    assert steps == [1, 2, 3, 4, 5, 6, 5, 6, 7, 8]
    assert [row["step"] for row in run.history()] == list(range(1, 9))
    assert [row["step"] for row in run.history() if "validation/macro_f1" in row] == [4, 8]


def test_a_run_is_known_by_its_code_and_settings_but_not_its_machine(tmp_path):
    run = Run(tmp_path, Data(tmp_path, "toy", False, (None, None, None), False), {"seed": 0})
    assert replace(run, settings={"seed": 0, "accumulation": 2}).folder == run.folder
    assert replace(run, settings={"seed": 1}).folder != run.folder
    assert replace(run, data=replace(run.data, sizes=(5, None, None))).folder != run.folder
    before = runs.digest_code(tmp_path)
    (tmp_path / "head.py").write_text("GAIN = 6")
    assert runs.digest_code(tmp_path) != before


def test_the_table_chooses_on_validation_and_waits_for_every_seed(tmp_path):
    recipes = {"default": [{}, {"steps": 9}], "baseline": [{}, {"steps": 9}], "paper": {}}
    plan = write_plan(tmp_path, rows={"toy": {}}, seeds=[0, 1], recipes=recipes)
    default, baseline, paper = cells = make_cells(read_plan(plan), tmp_path, tmp_path)

    def finish(run, validation, test):
        of_model = {"best_step": 1, "steps": 1}
        write_json(run.folder / "validation.json", {"macro_f1": validation, **of_model})
        write_json(run.folder / "test.json", {"macro_f1": test})

    finish(default.runs[0][0], 0.5, 0.99)
    assert default.waiting("test") == [(default.runs[1][0], "validation")]
    finish(default.runs[1][0], 0.6, 0.70)
    assert default.waiting("test") == [(default.runs[1][1], "test")]
    assert summarise(cells, "test", set())["cells"][0]["mean"] == {}
    finish(default.runs[1][1], 0.6, 0.74)
    for run in (*baseline.runs[0], baseline.runs[1][0]):
        finish(run, 0.5, 0.69)
    for run in paper.runs[0]:
        finish(run, 0.5, 0.6)
    table = as_markdown(summarise(cells, "test", set()), "plan")
    assert "| toy | default | 2 | +3.0 | 72.0 ± 2.8 |" in table
    assert "| toy | default | 50.0, 60.0 | steps: 9 |" in table
    assert "over 2 blocks: χ² = 4.00" in table


def test_friedman_and_nemenyi_agree_with_the_textbook():
    scores = np.tile([0.9, 0.8, 0.7], (10, 1))
    ranking = rank(scores, ["a", "b", "c"])
    assert ranking["mean_ranks"] == {"a": 1, "b": 2, "c": 3}
    assert ranking["friedman_statistic"] == pytest.approx(20)
    # The critical value for three classifiers at 0.05 is 2.343.
    assert ranking["critical_difference"] == pytest.approx(2.343 * (12 / 60) ** 0.5, abs=1e-3)
    assert ranking["nemenyi_p"]["a"]["c"] < 0.05 < ranking["nemenyi_p"]["a"]["b"]
    tied = np.random.default_rng(0).integers(3, size=(9, 4))
    assert rank(tied, "abcd")["friedman_p"] == pytest.approx(friedmanchisquare(*tied.T).pvalue)
    assert rank(np.ones((4, 3)), ["a", "b", "c"]) is None


def test_two_recipes_get_the_exact_sign_test_without_their_ties():
    ranking = rank(np.array([[0.9, 0.8]] * 5 + [[0.7, 0.7]]), ["a", "b"])
    assert ranking["friedman_statistic"] == pytest.approx(5)
    assert ranking["friedman_p"] == ranking["nemenyi_p"]["b"]["a"] == pytest.approx(2 / 2**5)
