"""Seeds the prototypes by k-means, once the warm-up has taught the encoder the labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from protositex.data.batches import Layout, Targets, build_targets, label_matrix
from protositex.data.tokenise import Example
from protositex.explain.prototypes import clause_key, plain_clause
from protositex.model.attention_head import AttentionHead
from protositex.model.encoded import Encoded
from protositex.model.losses import NO_THEME
from protositex.model.nearest_head import NearestHead, evidence_clauses
from protositex.model.scores import sum_by

EVIDENCE_PER_PROTOTYPE = 5
NEIGHBOURS = 10
# More than any two logits differ by.
LAST_RESORT = 1000.0


@dataclass
class Themes:
    """The prototype slot that each clause of the seeding sample belongs to, for each gold label."""

    rows: Tensor = field(default_factory=lambda: torch.zeros(0, 4, dtype=torch.long))
    """Document, clause within it, label and slot; sorted by document."""

    def of_batch(self, indices: Sequence[int], examples: Sequence[Example], labels: int) -> Tensor:
        """`[clauses, labels]`, with `NO_THEME` for documents outside the sample."""
        rows = self.rows.numpy()
        themes = np.full((sum(len(example.starts) for example in examples), labels), NO_THEME)
        first_clause = 0
        for index, example in zip(indices, examples, strict=True):
            start, end = np.searchsorted(rows[:, 0], [index, index + 1])
            _, clause, label, slot = rows[start:end].T
            themes[first_clause + clause, label] = slot
            first_clause += len(example.starts)
        return torch.from_numpy(themes)


def evidence_by_label(
    head: NearestHead, sample: Encoded, labels: Sequence[str]
) -> list[dict[int, float]]:
    """For each label, its evidence clauses as rows of `sample.vectors`, each with its doubt."""
    found: list[dict[int, float]] = [{} for _ in labels]
    first_row, commonplace = 0, _commonplace_for(sample)
    for part, scores in sample.scored(head):
        targets = build_targets(part.examples, labels, part.vectors.device)
        avoided = label_matrix(commonplace[first_row : first_row + len(part.vectors)], labels)
        penalty = LAST_RESORT * torch.from_numpy(avoided).to(scores.clauses)
        doubts = _doubts(scores.clauses, targets, part.layout)
        scores = replace(scores, clauses=scores.clauses - penalty)
        clauses, columns = evidence_clauses(scores, targets, part.layout)
        listed = (own.tolist() for own in (clauses, columns, doubts[clauses, columns]))
        for clause, column, doubt in zip(*listed, strict=True):
            found[column][first_row + clause] = doubt
        first_row += len(part.vectors)
    return found


def _doubts(logits: Tensor, targets: Targets, layout: Layout) -> Tensor:
    """By clause and label, from 0 to 1: how well the rest of the document could explain the label.

    A gold label is in some clause. If a span says which, or only one scores, there is no doubt.
    """
    owner, chances = layout.document_of_clause, logits.sigmoid()
    others = sum_by(chances, owner, layout.document_count)[owner] - chances
    return others.clamp(0, 1).masked_fill(targets.located[owner], 0)


def _commonplace_for(sample: Encoded) -> list[list[str]]:
    """By row, the gold labels that its text mostly occurs without.

    Read in context, even "By the way," can score highest, but it would make a useless exemplar.
    """
    keys = [plain_clause(clause_text(sample, row)) for row in range(len(sample.places))]
    gold = [example.labels for example, _ in sample.places]
    in_all = Counter(keys)
    together = Counter((key, label) for key, own in zip(keys, gold, strict=True) for label in own)
    return [
        [label for label in own if 2 * together[key, label] < in_all[key]]
        for key, own in zip(keys, gold, strict=True)
    ]


@torch.no_grad()
def seed_by_theme(
    head: NearestHead,
    sample: Encoded,
    pretrained: Tensor,
    indices: Sequence[int],
    labels: Sequence[str],
    seed: int,
) -> Themes:
    """Clusters each label's evidence by the pretrained encoder's vectors.

    Fine-tuning erases the differences within a label; the pretrained encoder still sees them.
    """
    evidence = evidence_by_label(head, sample, labels)
    units = head.unit_vectors(sample.vectors)
    original = functional.normalize(head.standardised(pretrained), dim=-1).cpu().double().numpy()
    documents = np.array(indices)[sample.layout.document_of_clause.cpu().numpy()]
    own_numbers = np.array([own for _, own in sample.places])
    rows_of_label = defaultdict(list)
    for row, (example, _) in enumerate(sample.places):
        for label in example.labels:
            rows_of_label[label].append(row)

    themes = []
    for column, found in enumerate(evidence):
        distinct = distinct_texts(sample, found)
        count = min(max(len(distinct) // EVIDENCE_PER_PROTOTYPE, 1), head.active.shape[1])
        points = original[distinct]
        clusters = _k_means(_smoothed(points, points, count), count, 3, seed)
        slots = torch.as_tensor(clusters.labels_, device=units.device).long()
        head.replace_group(column, sum_by(units[distinct], slots, count))
        # Any clause of these documents may become the evidence later on.
        rows = rows_of_label[labels[column]]
        assigned = clusters.predict(_smoothed(original[rows], points, count))
        columns = [documents[rows], own_numbers[rows], np.full(len(rows), column), assigned]
        themes.append(np.stack(columns, axis=1))
    table = np.concatenate(themes).astype(np.int64)
    return Themes(torch.from_numpy(table[np.argsort(table[:, 0], kind="stable")]))


@torch.no_grad()
def seed_shared(head: AttentionHead, sample: Encoded, seed: int) -> None:
    """Clusters all clauses, and starts each prototype at its clauses' warm-up scores."""
    head.eval()
    units = head.unit_vectors(sample.vectors[distinct_texts(sample, range(len(sample.vectors)))])
    count = min(head.options.prototypes, len(units))
    clusters = _k_means(units.cpu().double().numpy(), count, 1, seed)
    slots = torch.as_tensor(clusters.labels_, device=units.device).long()
    head.replace_group(0, sum_by(units, slots, count))
    # Ridge regression on the assignment is each cluster's mean, shrunk by one clause.
    sizes = sum_by(units.new_ones(len(units), 1), slots, count)
    head.label_bias[:count] = sum_by(head.warm_up_logits(units), slots, count) / (sizes + 1)


def _smoothed(vectors: np.ndarray, points: np.ndarray, clusters: int) -> np.ndarray:
    """Each vector as the mean of its nearest `points`, which keeps only its theme."""
    count = min(NEIGHBOURS, len(points) // (4 * clusters))
    if count < 2:
        return vectors
    nearest = torch.from_numpy(vectors @ points.T).topk(count).indices
    means = functional.embedding_bag(nearest, torch.from_numpy(points))
    return functional.normalize(means, dim=-1).numpy()


def _k_means(points: np.ndarray, count: int, tries: int, seed: int) -> Any:
    # Importing scikit-learn takes a second, which the first step need not wait for.
    from sklearn.cluster import KMeans

    return KMeans(count, n_init=tries, random_state=seed).fit(points)


def clause_text(sample: Encoded, row: int) -> str:
    example, own = sample.places[row]
    return example.text[example.starts[own] : example.ends[own]]


def distinct_texts(sample: Encoded, rows: Iterable[int]) -> list[int]:
    """The first row of each text, ignoring case, spacing and a closing mark."""
    first: dict[int, int] = {}
    for row in rows:
        first.setdefault(clause_key(clause_text(sample, row)), row)
    return list(first.values())
