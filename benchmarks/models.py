"""Opens the models that a check compares, and refuses those that it cannot."""

from collections.abc import Sequence
from pathlib import Path

from protositex import Classifier, Document, UserError, load
from protositex.evaluation.claims import Claim, claims_of


def load_prototype_model(path: Path) -> Classifier:
    model = load(path)
    if not model.spec.has_prototypes:
        raise UserError(f"{path} has no prototypes. Name a `default` or `paper` model first.")
    return model


def load_pair(path: Path, baseline_path: Path) -> tuple[Classifier, Classifier]:
    model, baseline = load_prototype_model(path), load(baseline_path)
    if baseline.spec.has_prototypes:
        raise UserError(f"{baseline_path} has prototypes. Name a `baseline` model second.")
    if (model.labels, model.spec.multi_label) != (baseline.labels, baseline.spec.multi_label):
        raise UserError(f"{path} and {baseline_path} have other labels. Train both on one set.")
    return model, baseline


def has_labels_of(model: Classifier, documents: Sequence[Document]) -> bool:
    return set(model.labels) <= {label for document in documents for label in document.labels}


def check_trained_on(model: Classifier, train: Sequence[Document], name: str) -> None:
    if not has_labels_of(model, train):
        raise UserError(f"the model has labels that {name!r} lacks. Name its own set with --set.")


def claims_about(model: Classifier, documents: Sequence[Document]) -> list[Claim]:
    cutoffs = model.cutoffs()
    return [
        claim
        for one in model.passes(documents, cutoffs)
        for claim in claims_of(one, model.labels, cutoffs, model.head.exclusive)
    ]
