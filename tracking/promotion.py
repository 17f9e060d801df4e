"""Makes a version the champion, if the gates hold."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlflow import MlflowClient

from protositex.classifier import Classifier
from protositex.data.documents import Document
from protositex.data.spelling import respelt
from protositex.data.splits import Splits
from protositex.folder import load
from tracking import ledger
from tracking.gates import check_measurable, compare
from tracking.registry import connect, download_version, model_version
from tracking.rules import Rules


def promote(
    name: str,
    version: int,
    documents: list[Document],
    rules: Rules,
    *,
    source: str,
    training: Sequence[Document] = (),
    by: str | None = None,
    reason: str = "",
    dry_run: bool = False,
    device: str | None = None,
) -> dict[str, Any]:
    """The comparison, with its `outcome`. `source` names the documents in the history."""
    check_measurable(rules, documents, bool(training))
    client = connect()
    seen = ledger.read(client, name)
    model_version(client, name, version)
    if seen.champion == version and not dry_run:
        # This finishes a move that was cut short. No other command may move the alias unasked.
        seen = ledger.apply(client, seen)
    about = {"name": name, "version": version, "champion": seen.champion, "dry_run": dry_run}
    if seen.champion == version:
        return {"outcome": "unchanged", **about, "gates": []}

    with tempfile.TemporaryDirectory(prefix="protositex-") as scratch:
        candidate = _open(client, name, version, Path(scratch), device)
        champion = None
        if seen.champion is not None:
            champion = _open(client, name, seen.champion, Path(scratch), device)
        labels = [*candidate.labels, *(champion.labels if champion else ())]
        documents, training = respelt(documents, labels), respelt(training, labels)
        comparison = compare(candidate, champion, documents, rules, training)
    passes = all(gate["holds"] for gate in comparison["gates"])
    data = {"source": source, "fingerprint": Splits([], [], documents).fingerprint()}
    record = {"outcome": "promoted" if passes else "refused", **about, "data": data, **comparison}
    if dry_run:
        return record
    by = by or ledger.whoami()
    if passes:
        decision = ledger.Decision("promoted", version, by, reason, record)
        ledger.change_champion(client, seen, decision)
    else:
        ledger.append(client, seen, ledger.Decision("refused", version, by, reason, record))
    return record


def _open(
    client: MlflowClient, name: str, version: int, scratch: Path, device: str | None
) -> Classifier:
    return load(download_version(client, name, version, scratch / str(version)), device)
