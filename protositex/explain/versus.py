"""Why the predicted labels and not another, from the same contributions as the evidence."""

import numpy as np
from scipy import special

from protositex.explain.ledger import Ledger
from protositex.explain.records import ClauseContrast, Contrast, Prediction, Versus

# Thresholds of 0 and 1 have infinite logits, which JSON cannot hold.
NEAREST_TO_CERTAIN = float(np.finfo(float).eps)


def compare(ledger: Ledger, document: int, prediction: Prediction, other: str) -> Versus:
    column = ledger.column_of[other]
    logits = ledger.totals[document]
    if ledger.thresholds is None:
        needed, needed_logit = max(prediction["scores"].values()), logits.max()
    else:
        needed = float(ledger.thresholds[column])
        needed_logit = special.logit(np.clip(needed, NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))
    if not len(ledger.rows(document)):
        return Versus(label=other, needed=needed, shortfall=None, closest=None, contrasts=[])
    predicted = prediction["labels"]
    return Versus(
        label=other,
        needed=needed,
        shortfall=0.0 if other in predicted else max(float(needed_logit - logits[column]), 0.0),
        closest=ledger.strongest(document, column)[1],
        contrasts=[
            _contrast(ledger, document, label, other) for label in predicted if label != other
        ],
    )


def _contrast(ledger: Ledger, document: int, label: str, other: str) -> Contrast:
    """Lists the clauses that bear on either label, those most for `label` first."""
    ours, theirs = ledger.column_of[label], ledger.column_of[other]
    clauses = []
    for row in ledger.rows(document):
        if difference := float(ledger.shares[row, ours] - ledger.shares[row, theirs]):
            start, end = ledger.offsets(row)
            clauses.append(ClauseContrast(start=start, end=end, contribution=difference))
    return Contrast(
        label=label,
        margin=float(ledger.totals[document, ours] - ledger.totals[document, theirs]),
        bias=float(ledger.bias[ours] - ledger.bias[theirs]),
        clauses=sorted(clauses, key=lambda clause: -clause["contribution"]),
    )
