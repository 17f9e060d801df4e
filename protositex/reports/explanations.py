"""The page of explanations. Its documents are data, and its script draws a few at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import chain, islice, repeat
from typing import Any, cast

from protositex.explain.prototypes import Exemplar
from protositex.explain.records import ClauseEvidence, Explanation, supporting_clauses
from protositex.pair.records import PairExplanation
from protositex.reports.cards import shareable_exemplars
from protositex.reports.links import links_page
from protositex.reports.page import DECIMALS, colours_of, cut_at, render

# Beyond this, a browser may not have the memory to open the page.
MOST_DOCUMENTS = 50_000


def explanations_page(
    records: Iterable[Explanation],
    labels: Sequence[str],
    gold: Sequence[Sequence[str] | None] | None = None,
    alone: bool = False,
) -> str:
    """`gold` has each record's true labels, or None. A record shown `alone` has no filters."""
    remaining = iter(records)
    first = list(islice(remaining, 1))
    records = chain(first, remaining)
    if first and "links" in first[0]:
        return links_page(cast(Iterable[PairExplanation], records), gold, alone)
    documents = []
    cited: dict[str, dict[str, Any]] = {}
    for record, own in zip(records, gold or repeat(None), strict=bool(gold)):
        documents.append(_document(record, own))
        cited |= record["prototypes"]
    prototypes = {name: _prototype(one) for name, one in cited.items()}
    colours = colours_of(labels)
    counts, themes = _count(documents)
    return render(
        "explanations.html",
        "explanations",
        data={"documents": documents, "prototypes": prototypes, "colours": list(colours.items())},
        colours=colours,
        counts=counts,
        themes=themes,
        unlabelled=sum(not _predicted(document) for document in documents),
        checked=[document for document in documents if document["errors"] is not None],
        named=sorted({claim["label"] for one in documents for claim in one["claims"]}),
        alone=alone,
    )


def notebook_view(record: Explanation) -> str:
    """A sandboxed frame keeps the page and the notebook out of each other's styles and data."""
    page = explanations_page([record], list(record["scores"]), alone=True)
    height = min(max(28, 10 + math.ceil(len(record["text"]) / 30)), 50)
    return (
        f'<iframe title="Explanation" sandbox="allow-scripts" srcdoc="{escape(page)}" '
        f'style="width:100%;height:{16 * height}px;border:0;resize:vertical"></iframe>'
    )


def _document(record: Explanation, gold: Sequence[str] | None) -> dict[str, Any]:
    """A claim is what there is to say of one label: predicted, missed, or asked about."""
    text, scores, versus = record["text"], record["scores"], record.get("versus")
    listed: list[Mapping[str, Any]] = [
        clause for entry in record["evidence"] for clause in supporting_clauses(entry)
    ]
    if versus and versus["closest"]:
        listed += [versus["closest"], *(c for one in versus["contrasts"] for c in one["clauses"])]
    pieces, piece_at = cut_at(text, [(clause["start"], clause["end"]) for clause in listed])

    def placed(clause: Mapping[str, Any]) -> dict[str, Any]:
        rest = {key: value for key, value in clause.items() if key not in ("start", "end")}
        return {"piece": piece_at[clause["start"]], **_rounded(rest)}

    def claim(label: str, clauses: Sequence[ClauseEvidence], **more: float) -> dict[str, Any]:
        predicted = label in record["labels"]
        outcome = None
        if gold is not None and (predicted or label in gold):
            outcome = "missed" if not predicted else "right" if label in gold else "wrong"
        # A gold label that the model does not have has no score.
        numbers = _rounded({"score": scores.get(label), **more})
        told = {"label": label, "predicted": predicted, "outcome": outcome}
        return told | numbers | {"clauses": [placed(clause) for clause in clauses]}

    claims = {
        entry["label"]: claim(
            entry["label"], supporting_clauses(entry), logit=entry["logit"], bias=entry["bias"]
        )
        for entry in record["evidence"]
    }
    claims |= {label: claim(label, []) for label in gold or () if label not in claims}
    document: dict[str, Any] = {
        "id": str(record["id"]),
        "pieces": pieces,
        "errors": None if gold is None else len(set(gold) ^ set(record["labels"])),
    }
    if versus and versus["closest"]:
        if versus["label"] not in record["labels"]:
            claims[versus["label"]] = claim(
                versus["label"],
                [versus["closest"]],
                needed=versus["needed"],
                shortfall=versus["shortfall"] or 0.0,
            )
        contrasts = [
            _rounded(one) | {"clauses": [placed(clause) for clause in one["clauses"]]}
            for one in versus["contrasts"]
        ]
        document["versus"] = {"label": versus["label"], "contrasts": contrasts}
    return document | {"claims": list(claims.values())}


def _rounded(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: round(value, DECIMALS) if isinstance(value, float) else value
        for key, value in values.items()
    }


def _prototype(cited: Mapping[str, Any]) -> dict[str, Any]:
    exemplars = shareable_exemplars([Exemplar(**one) for one in cited["exemplars"]])
    return {
        "name": cited["name"],
        "summary": cited.get("summary", ""),
        "exemplars": [{"id": one.id, "text": one.text} for one in exemplars],
    }


def _predicted(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [claim for claim in document["claims"] if claim["predicted"]]


def _count(documents: list[dict[str, Any]]) -> tuple[Counter[str], dict[str, Counter[str]]]:
    """The documents with each label, and of those the ones that cite each prototype for it."""
    counts: Counter[str] = Counter()
    themes: dict[str, Counter[str]] = defaultdict(Counter)
    for document in documents:
        for claim in _predicted(document):
            counts[claim["label"]] += 1
            cited = dict.fromkeys(clause["prototype"] for clause in claim["clauses"])
            themes[claim["label"]].update(name for name in cited if name)
    return counts, themes
