"""Starts the prototype of a label that has no spans near the clauses that carry it.

Only a document's best clause is trained. From a random start that is any clause at all, and
training can settle on it.
"""

from collections.abc import Sequence

import torch
from torch.nn import functional

from protositex.data.batches import label_matrix
from protositex.data.documents import Document
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NearestHead
from protositex.model.scores import sum_by

# In units of the mean variance of a document's vector.
RIDGE = 10


def find_unlocated_labels(documents: Sequence[Document]) -> list[str]:
    located = {label for one in documents for span in one.spans for label in span.labels}
    return sorted({label for one in documents for label in one.labels} - located)


@torch.no_grad()
def aim_by_regression(
    head: NearestHead, sample: Encoded, labels: Sequence[str], chosen: Sequence[str]
) -> None:
    """Points each chosen label's prototype the way that tells its documents from the others."""
    layout = sample.layout
    clauses = functional.normalize(head.standardised(sample.vectors), dim=-1).double()
    # The root keeps one clause as loud, against the rest, in a long document as in a short one.
    sizes = layout.clauses_in_document[:, None].sqrt()
    documents = sum_by(clauses, layout.document_of_clause, layout.document_count) / sizes
    documents -= documents.mean(0)
    gold = documents.new_tensor(label_matrix([one.labels for one in sample.examples], labels))
    scatter = documents.T @ documents
    scatter.diagonal().add_(RIDGE * scatter.diagonal().mean() + 1e-9)
    directions = torch.linalg.solve(scatter, documents.T @ gold).T.float()
    for column, label in enumerate(labels):
        # A label that every document has, or none, points nowhere.
        if label in chosen and 0 < gold[:, column].sum() < len(gold):
            head.replace_group(column, (head.projection.weight @ directions[column])[None])
