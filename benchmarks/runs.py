"""One training run of a plan: where it is kept, how it is made, and what it measured."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import protositex
from benchmarks.plan import Row, Settings
from benchmarks.sets import coarse, read_set, shuffled_subset, without_spans
from benchmarks.themes import spare_prototypes
from protositex import Classifier, load, train
from protositex.data.splits import Splits
from protositex.evaluation.evaluate import evaluate
from protositex.evaluation.names import flat
from protositex.places import DiskPlace
from protositex.storage import read_json, write_json
from protositex.training.config import Config
from protositex.training.events import Evaluated, Event, Stepped
from protositex.training.prepare import FREE_ON_RESUME
from protositex.training.run_folder import RunFolder
from protositex.training.settings import make_config

ORIGIN = "origin.json"
HISTORY = "history.jsonl"
# These say how a run is fitted into a machine, and may change while it is under way.
OF_THE_MACHINE = FREE_ON_RESUME - {"precision", "start_from"}
# These parts of the library have no say in a model or its measures.
BYSTANDERS = {"llm", "reports", "tuning"}


def digest_code(library: Path) -> str:
    files = [
        *sorted(
            p for p in library.rglob("*.py") if p.relative_to(library).parts[0] not in BYSTANDERS
        ),
        Path(__file__),
        Path(__file__).with_name("themes.py"),
    ]
    versions = [version(package) for package in ("torch", "transformers")]
    return _digest([versions, *(file.read_text(encoding="utf-8") for file in files)])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


# Taken on import, so that it describes the code that is running, whatever is edited later.
CODE = digest_code(Path(protositex.__file__).parent)


@dataclass(frozen=True)
class Data:
    """What a run is given of a set."""

    folder: Path
    name: str
    spans: bool
    sizes: tuple[int | None, int | None, int | None]
    """The most training, validation and test documents."""
    coarse: bool

    @classmethod
    def of_row(cls, folder: Path, name: str, row: Row) -> Data:
        sizes = row.train, row.validation, row.test
        return cls(folder, row.set or name, row.spans, sizes, row.coarse)

    def read(self) -> Splits:
        """With the spans, which the measures need."""
        splits = map(
            shuffled_subset,
            vars(read_set(self.folder, self.name)).values(),
            self.sizes,
            strict=True,
        )
        return Splits(*(map(coarse, splits) if self.coarse else splits))


@dataclass(frozen=True)
class Run:
    out: Path
    data: Data
    settings: Settings

    @cached_property
    def config(self) -> Config:
        return make_config(self.settings)

    @cached_property
    def uses_spans(self) -> bool:
        """The baseline has no use for them, so the rows with and without share its runs."""
        return self.data.spans and self.config.recipe != "baseline"

    @cached_property
    def folder(self) -> Path:
        """Named after what it is given, so that every row and plan that asks for it shares it."""
        given = self.config.model_dump(mode="json", include=set(self.settings) - OF_THE_MACHINE)
        given["recipe"] = self.config.recipe
        key = _digest([given, self.uses_spans, self.data.sizes, self.data.coarse])
        return self.out / "runs" / self.data.name / f"{self.config.recipe}-{key}"

    def origin(self) -> dict[str, Any] | None:
        """The code and the data that it was begun with, if it was."""
        return self._read(ORIGIN)

    def figures(self, split: str) -> dict[str, float] | None:
        return self._read(f"{split}.json")

    def history(self) -> list[dict[str, float]]:
        """A resumed run reports some steps again, and its later word stands."""
        steps: dict[float, dict[str, float]] = {}
        last = 0
        for line in (self.folder / HISTORY).read_bytes().splitlines():
            row = json.loads(line)
            last = row["step"]
            steps.setdefault(last, {}).update(row)
        return [steps[step] for step in sorted(steps) if step <= last]

    def _read(self, name: str) -> dict[str, Any] | None:
        return dict(read_json(self.folder / name)) if (self.folder / name).exists() else None


def perform(run: Run, split: str) -> None:
    """Trains, or carries on, and measures. The test split is measured only if it is `split`."""
    splits = run.data.read()
    if run.origin() is None:
        origin = {"code": CODE, "data": splits.fingerprint(), "settings": run.settings}
        write_json(run.folder / ORIGIN, origin | {"spans": run.uses_spans})
    if run.figures("validation") is None:
        model = _train(run, splits)
        of_model = {"best_step": model.training["step"], "steps": run.history()[-1]["step"]}
        if model.spec.has_prototypes:
            of_model |= spare_prototypes(model, splits.train)
        RunFolder(DiskPlace(run.folder)).checkpoints.remove()
        write_json(run.folder / "validation.json", _measure(model, splits, "validation") | of_model)
    if split == "test":
        write_json(run.folder / "test.json", _measure(load(run.folder), splits, split))


def _train(run: Run, splits: Splits) -> Classifier:
    shown = list if run.uses_spans else without_spans
    with (run.folder / HISTORY).open("a", buffering=1) as history:

        def report(event: Event) -> None:
            if isinstance(event, Stepped):
                print(json.dumps({"step": event.step, **event.metrics}), file=history)
            elif isinstance(event, Evaluated):
                score = event.measures["overall"]["macro_f1"]
                print(json.dumps({"step": event.step, "validation/macro_f1": score}), file=history)

        return train(
            shown(splits.train),
            run.folder,
            validation=shown(splits.validation),
            report=report,
            write_report=False,
            **run.settings,
        )


def _measure(model: Classifier, splits: Splits, split: str) -> dict[str, float]:
    return flat(evaluate(model, getattr(splits, split), model.cutoffs(), True, splits.train))
