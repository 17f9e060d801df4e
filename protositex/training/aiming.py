"""Starts the prototype of each label near its name, and near the clauses that carry it.

Only a document's best clause is trained. From a random start that is any clause at all, and
training can settle on it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from protositex.data.batches import label_matrix
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NearestHead
from protositex.model.scores import sum_by

# In units of the mean variance of a document's vector.
RIDGE = 10


def name_directions(head: NearestHead, names: Encoded) -> Tensor:
    """By label: the unit vector along which its name differs from the other labels' names."""
    layout = names.layout
    named = sum_by(
        head.standardised(names.vectors), layout.document_of_clause, layout.document_count
    )
    # What all the names share is only that they are short. If the encoder cannot tell them
    # apart, what is left is rounding noise, which the floor keeps small.
    return functional.normalize(named - named.mean(0), dim=-1, eps=0.1 * named.shape[1] ** 0.5)


@torch.no_grad()
def aim_by_regression(
    head: NearestHead, sample: Encoded, named: Tensor, labels: Sequence[str], chosen: Sequence[str]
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
    fitted = torch.linalg.solve(scatter, documents.T @ gold).T.float()
    directions = functional.normalize(fitted, dim=-1) + named
    counts = gold.sum(0).tolist()
    for column, label in enumerate(labels):
        # A label that every document has, or none, points nowhere.
        if label in chosen and 0 < counts[column] < len(gold):
            head.replace_group(column, (head.projection.weight @ directions[column])[None])
