"""Counts a model's unused and duplicate prototypes, and measures the purity of its themes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from benchmarks.command import exit_after, make_model_parser, markdown, percent, publish, split_of
from benchmarks.models import check_trained_on, claims_about, has_labels_of, load_prototype_model
from benchmarks.sets import coarse, held_out, read_set
from protositex import Classifier, Document, UserError
from protositex.explain.prototypes import clause_key
from protositex.model.prototype_head import PrototypeHead

DUPLICATE_COSINE = 0.999


def purity(groups_and_labels: Iterable[tuple[Hashable, Hashable]]) -> float:
    """The share of the items that have their group's commonest label."""
    groups: dict[Hashable, Counter[Hashable]] = defaultdict(Counter)
    for group, label in groups_and_labels:
        groups[group][label] += 1
    counts = groups.values()
    return sum(max(own.values()) for own in counts) / sum(own.total() for own in counts)


def theme_purity(model: Classifier, documents: Sequence[Document]) -> dict[str, float]:
    """`documents` have the full labels. Grouping by label alone shows what the themes add."""
    claims = claims_about(model, documents)
    if model.spec.multi_label or len(claims) != len(documents):
        raise UserError("theme purity needs a single-label set with no blank texts, such as hwu64.")
    pairs = list(zip(claims, documents, strict=True))
    return {
        "theme_purity": purity((claim.prototype, one.labels) for claim, one in pairs),
        "purity_by_label_alone": purity((claim.label, one.labels) for claim, one in pairs),
    }


def spare_prototypes(model: Classifier, train: Sequence[Document]) -> dict[str, int]:
    """Judged on the training documents: a small split leaves prototypes uncited by chance."""
    assert isinstance(model.head, PrototypeHead)
    prototypes = model.prototypes
    cited = {claim.prototype for claim in claims_about(model, train)}
    units = model.head.unit_prototypes().detach().flatten(0, 1)[[one.row for one in prototypes]]
    alike = (units @ units.T >= DUPLICATE_COSINE).tolist()
    shown = [{clause_key(exemplar.text) for exemplar in one.exemplars} for one in prototypes]
    duplicates = sum(
        any(
            earlier.label == one.label and (alike[at][before] or shown[at] == shown[before])
            for before, earlier in enumerate(prototypes[:at])
        )
        for at, one in enumerate(prototypes)
    )
    return {
        "prototypes": len(prototypes),
        "unused_prototypes": sum(one.row not in cited for one in prototypes),
        "duplicate_prototypes": duplicates,
    }


def main(argv: Sequence[str]) -> None:
    arguments = make_model_parser(__doc__).parse_args(argv)
    splits = read_set(arguments.data, arguments.set)
    documents = held_out(splits, split_of(arguments), arguments.set)
    model = load_prototype_model(arguments.model)
    # A model that was shown the full labels has no themes to find.
    purities = {}
    if not has_labels_of(model, splits.train):
        check_trained_on(model, coarse(splits.train), arguments.set)
        purities = theme_purity(model, documents)
    counts = spare_prototypes(model, splits.train)
    rows = [*((name, percent(value)) for name, value in purities.items()), *counts.items()]
    publish(arguments, markdown(["Measure", "Value"], rows), purities | counts)


if __name__ == "__main__":
    exit_after(main)
