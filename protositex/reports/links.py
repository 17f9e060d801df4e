"""The page of a pair model's explanations: each text between two labels, with the links drawn."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from protositex.pair.records import LabelLinks, PairExplanation, verdict
from protositex.reports.page import DECIMALS, cut_at, render

LINKS_DRAWN = 10


def links_page(
    records: Iterable[PairExplanation], gold: Sequence[Sequence[str] | None] | None, alone: bool
) -> str:
    documents = [
        _document(record, own)
        for record, own in zip(records, gold or repeat(None), strict=bool(gold))
    ]
    choices = [choice for document in documents for choice in document["choices"]]
    return render(
        "links.html",
        "links",
        documents=documents,
        choices=choices,
        named=sorted({label for document in documents for label in document["predicted"]}),
        checked=[document for document in documents if document["gold"] is not None],
        alone=alone,
    )


def _document(record: PairExplanation, gold: Sequence[str] | None) -> dict[str, Any]:
    drawn = [link for entry in record["links"] for link in entry["links"][:LINKS_DRAWN]]
    pieces, piece_at = cut_at(record["text"], [(link["start"], link["end"]) for link in drawn])
    return {
        "id": str(record["id"]),
        "pieces": pieces,
        "predicted": record["labels"],
        "gold": gold,
        "wrong": gold is not None and set(gold) != set(record["labels"]),
        "labels": [_label(entry, piece_at) for entry in record["links"]],
        "choices": [
            {
                "label": one["label"],
                "versus": one["versus"],
                "reproduced": one["magnitude"],
                "verdict": verdict(one),
            }
            for one in record["reproduced"]
        ],
    }


def _label(entry: LabelLinks, text_piece_at: dict[int, int]) -> dict[str, Any]:
    links = entry["links"][:LINKS_DRAWN]
    pieces, piece_at = cut_at(entry["wording"], [(x["label_start"], x["label_end"]) for x in links])
    return {
        "label": entry["label"],
        "score": round(entry["score"], DECIMALS) if entry["shortlisted"] else None,
        "magnitude": round(entry["magnitude"], DECIMALS),
        "pieces": pieces,
        "links": [
            [text_piece_at[x["start"]], piece_at[x["label_start"]], round(x["strength"], DECIMALS)]
            for x in links
        ],
    }
