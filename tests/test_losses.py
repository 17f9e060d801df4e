"""Each head and loss against a slow, literal reading of its equation, a document at a time."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from protositex.data.batches import build_targets, lay_out
from protositex.data.tokenise import Example
from protositex.model.attention_head import RADIUS, AttentionHead, AttentionOptions
from protositex.model.clustering_loss import clustering_terms
from protositex.model.losses import (
    MARGIN,
    NO_THEME,
    level_counts,
    level_sums,
    theme_count,
    theme_sum,
)
from protositex.model.nearest_head import NearestHead, NearestOptions

LABELS = ["a", "b", "c"]
CPU = torch.device("cpu")
REPAIRED = AttentionOptions(
    prototypes=5,
    prototype_size=8,
    heads=2,
    similarity="attention",
    initialiser="random",
    mask_attention=True,
    softmax_labels=False,
    sum_and_clamp=False,
    clamp_targets=True,
)
PRINTED = replace(
    REPAIRED, mask_attention=False, softmax_labels=True, sum_and_clamp=True, clamp_targets=False
)


def document(sentences, clause_labels, labels=None):
    own = [list(names) for names in clause_labels]
    gold = list(labels or sorted(set("".join(clause_labels))))
    return Example("", "", gold, any(own), sentences=sentences, clause_labels=own)


EXAMPLES = [
    document([0], ["a"]),
    document([0, 0, 1, 2, 2, 2, 3, 4, 5], ["b", "", "bc", "", "b", "b", "", "", "c"]),
    document([0, 1], ["", ""], labels="ac"),
    document([0, 0, 1], ["a", "c", ""]),
]
SIZES = [len(example.sentences) for example in EXAMPLES]


@pytest.fixture
def vectors():
    torch.manual_seed(0)
    return torch.randn(sum(SIZES), 6, dtype=torch.float64, requires_grad=True)


def attention_head(options, multi_label=True):
    head = AttentionHead(6, 3, multi_label, 0.0, options).double()
    torch.nn.init.normal_(head.label_bias)
    return head


def nearest_head(multi_label=True):
    head = NearestHead(6, 3, multi_label, 0.0, NearestOptions(4, 8, 5.0)).double()
    head.active[0, :4] = head.active[1, :2] = True
    torch.nn.init.normal_(head.offset)
    return head


def run(head, vectors, examples=EXAMPLES):
    layout, targets = lay_out(examples, CPU), build_targets(examples, LABELS, CPU)
    targets = replace(
        targets, documents=targets.documents.double(), clauses=targets.clauses.double()
    )
    return head(vectors, layout), targets, layout


def level_means(head, vectors, examples=EXAMPLES):
    scores, targets, layout = run(head, vectors, examples)
    return level_sums(head, scores, targets, layout) / level_counts(head, targets, layout)


def marks(rows):
    return torch.tensor([[label in row for label in LABELS] for row in rows], dtype=torch.float64)


def sentence_map(example):
    """The paper's M2."""
    return functional.one_hot(torch.tensor(example.sentences)).T.double()


def cosine(first, second):
    return first @ second / (first.norm() * second.norm())


def bce(predicted, gold):
    predicted = predicted.clamp(1e-6, 1 - 1e-6)
    return -(gold * predicted.log() + (1 - gold) * (1 - predicted).log()).mean(-1)


def largest_by_sentence(clauses, example):
    return torch.stack([clauses[row.bool()].amax(0) for row in sentence_map(example)])


def literal_attention(head, clause_vectors):
    """Equations 1 to 3: the prototypes' label scores G1, and the assignment Y."""
    options = head.options
    clauses, prototypes = (
        RADIUS * head.unit_vectors(clause_vectors),
        RADIUS * head.unit_prototypes()[0],
    )
    assignment = torch.zeros(len(prototypes), len(clauses), dtype=torch.float64)
    for j, clause in enumerate(clauses):
        assignment[max(range(len(prototypes)), key=lambda k: cosine(prototypes[k], clause)), j] = 1
    width = options.prototype_size // options.heads
    rows = []
    for prototype, own in zip(prototypes, assignment, strict=True):
        seen = clauses[own.bool()] if options.mask_attention else clauses
        parts = []
        for i in range(options.heads):
            block = slice(i * width, (i + 1) * width)
            query, keys = head.query.weight[block] @ prototype, seen @ head.key.weight[block].T
            affinity = {
                "attention": keys @ query / math.sqrt(width),
                "cosine": seen @ prototype / RADIUS,
                "euclidean": -(seen - prototype).norm(dim=-1),
            }[options.similarity]
            parts.append(affinity.softmax(0) @ (seen @ head.value.weight[block].T))
        rows.append(head.merge.weight @ torch.cat(parts))
    logits = head.classifier(torch.stack(rows)) + (head.label_bias if options.mask_attention else 0)
    return logits.softmax(-1) if options.softmax_labels else logits.sigmoid(), assignment


@pytest.mark.parametrize(
    "options",
    [
        PRINTED,
        REPAIRED,
        replace(REPAIRED, similarity="cosine"),
        replace(REPAIRED, similarity="euclidean"),
        replace(REPAIRED, mask_attention=False),
    ],
    ids=["printed", "repaired", "cosine", "euclidean", "unmasked"],
)
def test_equations_1_to_5(vectors, options):
    head = attention_head(options)
    by_prototype, by_sentence, by_document = [], [], []
    for example, own in zip(EXAMPLES, vectors.split(SIZES), strict=True):
        g1, y = literal_attention(head, own)
        m2, c = sentence_map(example), marks(example.clause_labels)
        if options.sum_and_clamp:
            g2 = (m2 @ y.T @ g1).clamp(0, 1)
            g3 = g2.sum(0).clamp(0, 1)
        else:
            g2 = largest_by_sentence(y.T @ g1, example)
            g3 = g2.amax(0)
        by_document.append(bce(g3, marks([example.labels])[0]))
        if example.has_spans:
            used = y.sum(1) > 0
            losses = bce(g1, (y @ c).clamp(0, 1))[used] if options.clamp_targets else bce(g1, y @ c)
            by_prototype.append(losses.mean())
            by_sentence += list(bce(g2, (m2 @ c).clamp(0, 1)))
    expected = [torch.stack(level).mean() for level in (by_prototype, by_sentence, by_document)]
    found = level_means(head, vectors)
    torch.testing.assert_close(found, torch.stack(expected))
    gradients = [torch.autograd.grad(loss, vectors)[0] for loss in (found.sum(), sum(expected))]
    torch.testing.assert_close(*gradients)


def literal_nearest(head, clause_vectors):
    def logit(unit, label):
        best = max(cosine(unit, one) for one in head.prototypes[label][head.active[label]])
        return head.log_gain[label].exp() * (best - 0.4) + head.offset[label]

    units = head.unit_vectors(clause_vectors)
    return torch.stack([torch.stack([logit(unit, label) for label in range(3)]) for unit in units])


def test_the_nearest_heads_multi_label_loss(vectors):
    head = nearest_head()
    head.label_weights = torch.tensor([1.0, 2.0, 5.0], dtype=torch.float64)

    def loss(logits, gold, known):
        chances = (logits - MARGIN * 5 * gold).sigmoid()
        terms = head.label_weights * gold * chances.log() + (1 - gold) * (1 - chances).log()
        return -(terms * known).mean(-1)

    levels = [[], [], []]
    for example, own in zip(EXAMPLES, vectors.split(SIZES), strict=True):
        clauses, c = literal_nearest(head, own), marks(example.clause_labels)
        gold, located = marks([example.labels])[0], c.any(0)
        best = [clauses[c[:, k] > 0, k] if located[k] else clauses[:, k] for k in range(3)]
        levels[2].append(loss(torch.stack([one.max() for one in best]), gold, 1))
        known = located | (gold == 0)
        sentences = (sentence_map(example) @ c).clamp(0, 1)
        levels[0] += list(loss(clauses, c, known))
        by_sentence = largest_by_sentence(clauses.sigmoid(), example).logit()
        levels[1] += list(loss(by_sentence, sentences, known))
    expected = torch.stack([torch.stack(level).mean() for level in levels])
    torch.testing.assert_close(level_means(head, vectors), expected)


def test_the_single_label_loss_skips_clauses_with_no_label(vectors):
    head, own = nearest_head(multi_label=False), vectors[:3]
    head.label_weights = torch.tensor([1.0, 2.0, 5.0], dtype=torch.float64)
    logits = literal_nearest(head, own) - MARGIN * 5 * marks(["b"])
    expected = [
        -2 * level.log_softmax(0)[1] for level in (logits[0], logits[:2].mean(0), logits.mean(0))
    ]
    found = level_means(head, own, [document([0, 0, 1], ["b", "", ""])])
    torch.testing.assert_close(found, torch.stack(expected))


def test_a_gold_label_without_a_span_is_not_taught_as_absent(vectors):
    head = nearest_head()
    clause_loss = level_means(head, vectors[:2], [document([0, 1], ["a", ""], labels="ab")])[0]
    (gradient,) = torch.autograd.grad(clause_loss, head.offset)
    assert (gradient != 0).tolist() == [True, False, True]


def literal_clustering(clauses, prototypes, affinity):
    """Equations 6 and 7."""
    b, q = len(clauses), len(prototypes)
    matching = -sum(max(cosine(e, p) for p in prototypes) for e in clauses) / b
    coverage = sum(1 - max(cosine(e, p) for e in clauses) for p in prototypes) / q

    def share(e, p):
        return affinity(e, p).exp() / sum(affinity(e, other).exp() for other in prototypes)

    load = -sum((sum(share(e, p) for e in clauses) + 1e-8).log() for p in prototypes) / q
    pairs = [
        cosine(prototypes[i], prototypes[j]) ** 2 for i in range(q) for j in range(q) if i != j
    ]
    return torch.stack([matching + coverage, load, sum(pairs, 0 * load) / max(q * (q - 1), 1)])


def assert_same_terms(head, vectors, expected):
    found = clustering_terms(head, vectors, *run(head, vectors))
    torch.testing.assert_close(found, expected)
    gradients = [
        torch.autograd.grad(terms.sum(), head.prototypes)[0] for terms in (found, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_equations_6_and_7(vectors):
    head = attention_head(REPAIRED)
    clauses, prototypes = RADIUS * head.unit_vectors(vectors), RADIUS * head.unit_prototypes()[0]
    assert_same_terms(
        head, vectors, literal_clustering(clauses, prototypes, lambda e, p: -(e - p).norm())
    )


def literal_evidence(head, vectors, label):
    found = []
    for example, own in zip(EXAMPLES, vectors.split(SIZES), strict=True):
        if LABELS[label] in example.labels:
            marked = [i for i, names in enumerate(example.clause_labels) if LABELS[label] in names]
            logits = literal_nearest(head, own)[:, label]
            found.append(
                head.unit_vectors(own)[max(marked or range(len(own)), key=logits.__getitem__)]
            )
    return found


def test_the_nearest_head_clusters_each_labels_evidence(vectors):
    head = nearest_head()
    by_label = [
        literal_clustering(
            literal_evidence(head, vectors, label),
            head.prototypes[label][head.active[label]],
            lambda e, p: cosine(e, p) / 0.1,
        )
        for label in range(3)
    ]
    assert_same_terms(head, vectors, torch.stack(by_label).mean(0))


def test_the_theme_loss(vectors):
    head = nearest_head()
    themes = torch.full((len(vectors), 3), NO_THEME)
    themes[0, 0] = themes[-5:, 0] = 2
    expected = sum(
        -(torch.stack([cosine(e, p) for p in head.prototypes[0]]) / 0.1).log_softmax(0)[2]
        for e in literal_evidence(head, vectors, 0)
    )
    scores, targets, layout = run(head, vectors)
    torch.testing.assert_close(theme_sum(scores, targets, layout, themes), expected)
    assert theme_count(themes, layout) == 3
