"""Scores a candidate and the champion on the same documents, and says which gates hold."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from difflib import SequenceMatcher
from itertools import compress
from typing import Any, TypedDict

import numpy as np

from protositex.classifier import Classifier
from protositex.data.batches import label_matrix
from protositex.data.documents import Document
from protositex.data.seen import text_keys
from protositex.errors import UserError, suggest_nearest
from protositex.evaluation import names, paired
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.evaluate import decide_and_evaluate
from tracking.prototype_changes import prototype_changes
from tracking.rules import FEWEST_ROWS, LEVEL, Rules


class Gate(TypedDict):
    gate: str
    holds: bool
    detail: str


def check_measurable(rules: Rules, documents: Sequence[Document], has_training: bool) -> None:
    """A floor that this file could never meet is the user's mistake, and not the model's."""
    for name in rules.floors:
        if name in names.NEEDS_SPANS and not any(document.spans for document in documents):
            raise UserError(
                f"{name} needs spans, and --data has none. Add some, or drop the floor."
            )
        if name in names.NEEDS_TRAINING and not has_training:
            raise UserError(f"{name} needs the candidate's training documents. Pass --training.")


def compare(
    candidate: Classifier,
    champion: Classifier | None,
    documents: Sequence[Document],
    rules: Rules,
    training: Sequence[Document] = (),
) -> dict[str, Any]:
    """A record that JSON can hold. The candidate passes if all of its `gates` hold."""
    _check_labels(candidate, champion, documents, rules.retire)
    kept, rows = _fair_rows([candidate, *filter(None, [champion])], documents, rules.retire)
    gates = [_enough_rows(rows, rules)]
    comparison: dict[str, Any] = {"rules": asdict(rules), "rows": rows, "gates": gates}
    if not gates[0]["holds"]:
        return comparison

    current = [_without(document, rules.retire) for document in kept]
    new, measures = decide_and_evaluate(candidate, current, candidate.cutoffs(), True, training)
    comparison["measures"] = {"candidate": measures}
    present = {label for document in kept for label in document.labels}
    comparison["untested_labels"] = [label for label in candidate.labels if label not in present]
    if champion:
        old, comparison["measures"]["champion"] = decide_and_evaluate(
            champion, kept, champion.cutoffs(), True
        )
        # A new label's gain must not hide a loss on the old ones, so only those are compared.
        labels = [label for label in champion.labels if label not in rules.retire]
        gold = label_matrix([document.labels for document in kept], labels)
        # A single-label champion must misfile the rows of a label that it lacks.
        fair = np.full(len(kept), champion.spec.multi_label) | gold.any(1)
        matrices = (
            gold[fair],
            _columns(old, champion.labels, labels)[fair],
            _columns(new, candidate.labels, labels)[fair],
        )
        if not gold.any():
            raise UserError("no row that counts has a label of the champion. Add some to --data.")
        gain = comparison["macro_f1"] = _macro_f1_gain(*matrices)
        chances = dict(zip(labels, paired.chances_of_drop(*matrices).tolist(), strict=True))
        comparison["chance_of_drop"] = chances
        comparison["prototypes"] = prototype_changes(champion.prototypes, candidate.prototypes)
        lost = [label for label in labels if label not in candidate.labels]
        gates += [_not_worse(gain, rules), _no_label_drops(chances), _no_label_lost(lost)]
    gates += _floors(measures, rules)
    return comparison


def _check_labels(
    candidate: Classifier,
    champion: Classifier | None,
    documents: Sequence[Document],
    retire: Sequence[str],
) -> None:
    present = {label for document in documents for label in document.labels}
    earlier = set(champion.labels if champion else ())
    for model in filter(None, (candidate, champion)):
        # Else both would score 0, and any candidate would be "not worse".
        if present.isdisjoint(model.labels):
            raise UserError(
                f"no row of --data has one of the model's labels, such as {model.labels[0]!r}. "
                "Check the file, and spell the labels alike."
            )
    known = earlier | set(candidate.labels)
    for label in sorted(present - known - set(retire)):
        # Misspelt, it would leave the real label untested.
        if absent := [own for own in sorted(earlier - present) if _look_alike(own, label)]:
            raise UserError(
                f"--data has the label {label!r}, which neither model knows, and no row of "
                f"{absent[0]!r}. Spell them alike."
            )
    for label in retire:
        if label in candidate.labels:
            raise UserError(f"cannot retire {label!r}: the candidate still has that label.")
        if label not in present | earlier:
            raise UserError(f"no label {label!r}. {suggest_nearest(label, present | earlier)}")


def _look_alike(first: str, second: str) -> bool:
    return SequenceMatcher(None, first.casefold(), second.casefold()).ratio() >= 0.75


def _fair_rows(
    models: Sequence[Classifier], documents: Sequence[Document], retire: Sequence[str]
) -> tuple[list[Document], dict[str, int]]:
    keys = text_keys(document.text for document in documents)

    def seen_in(split: str) -> np.ndarray:
        return np.isin(keys, [key for model in models for key in model.seen.get(split, ())])

    added = (one for model in models for one in model.prototypes if one.added)
    examples = text_keys(exemplar.text for one in added for exemplar in one.exemplars)
    training = seen_in("train") | np.isin(keys, examples)
    # These chose a model's best state and fitted its thresholds, so they flatter it too.
    validation = seen_in("validation") & ~training
    unseen = [d for d, seen in zip(documents, training | validation, strict=True) if not seen]
    # A single-label candidate cannot but be wrong on the rows of a retired label.
    unanswerable = set() if models[0].spec.multi_label else set(retire)
    kept = [document for document in unseen if unanswerable.isdisjoint(document.labels)]
    return kept, {
        "in_file": len(documents),
        "seen_in_training": int(training.sum()),
        "seen_in_validation": int(validation.sum()),
        "of_retired_labels": len(unseen) - len(kept),
        "scored": len(kept),
    }


def _without(document: Document, retired: Sequence[str]) -> Document:
    def rest(labels: Sequence[str]) -> tuple[str, ...]:
        return tuple(label for label in labels if label not in retired)

    spans = tuple(replace(span, labels=rest(span.labels)) for span in document.spans)
    return replace(document, labels=rest(document.labels), spans=spans)


def _columns(decisions: np.ndarray, own: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    return label_matrix([list(compress(own, row)) for row in decisions], labels)


def _macro_f1_gain(gold: np.ndarray, old: np.ndarray, new: np.ndarray) -> dict[str, float]:
    before, after = paired.macro_f1(gold, old), paired.macro_f1(gold, new)
    low, high = np.quantile(paired.bootstrap_gains(gold, old, new), [LEVEL, 1 - LEVEL]).tolist()
    return {
        "champion": before,
        "candidate": after,
        "gain": after - before,
        "low": low,
        "high": high,
    }


def _enough_rows(rows: dict[str, int], rules: Rules) -> Gate:
    training, validation = rows["seen_in_training"], rows["seen_in_validation"]
    detail = (
        f"{rows['scored']} of {rows['in_file']} rows count; left out {training} seen in training "
        f"and {validation} seen in validation"
    )
    if rows["of_retired_labels"]:
        detail += f", and {rows['of_retired_labels']} of retired labels"
    fault = ""
    if (training + validation) / rows["in_file"] > rules.most_seen:
        fault = f". That is over {100 * rules.most_seen:g}%: use documents that are new to both"
    elif rows["scored"] < FEWEST_ROWS:
        fault = f". At least {FEWEST_ROWS} must count"
    return Gate(gate="unseen rows", holds=not fault, detail=detail + fault)


def _not_worse(gain: dict[str, float], rules: Rules) -> Gate:
    points = {name: 100 * value for name, value in gain.items()}
    detail = (
        "{champion:.1f} to {candidate:.1f}: {gain:+.1f} (90% interval {low:+.1f} to {high:+.1f})"
    )
    fault = ""
    if gain["high"] < 0:
        fault = ", worse than chance explains"
    elif gain["gain"] < -rules.tolerance - 1e-9:
        fault = (
            f", beyond the tolerance of {100 * rules.tolerance:g} points. On so few rows that may "
            "be chance: add rows, or raise --tolerance"
        )
    return Gate(gate="macro-F1", holds=not fault, detail=detail.format(**points) + fault)


def _no_label_drops(chances: dict[str, float]) -> Gate:
    dropped = [f"{label} (p = {p:.2g})" for label, p in chances.items() if p <= LEVEL]
    detail = f"F1 drops by more than chance explains: {', '.join(dropped) or 'none'}"
    return Gate(gate="each label", holds=not dropped, detail=detail)


def _no_label_lost(lost: Sequence[str]) -> Gate:
    detail = f"the candidate lacks {', '.join(lost)}. If that is meant, use --retire"
    return Gate(gate="labels kept", holds=not lost, detail=detail if lost else "none is lost")


def _floors(measures: Measures, rules: Rules) -> list[Gate]:
    found, missed = names.flat(measures), names.shortfalls(measures, rules.floors)
    gates = []
    for name, floor in rules.floors.items():
        value = f"{100 * found[name]:.1f}" if name in found else "not defined for this model"
        bound = "at most" if name in names.LOWER_IS_BETTER else "at least"
        detail = f"{value}; must be {bound} {100 * floor:g}"
        gates.append(Gate(gate=name, holds=name not in missed, detail=detail))
    return gates
