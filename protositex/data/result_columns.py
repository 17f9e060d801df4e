"""The columns that `predict` and `explain` add to a table, and their cells for one record."""

from collections.abc import Collection, Mapping
from itertools import chain, count
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from protositex.pair.records import LINK_RULES, link_summary

if TYPE_CHECKING:
    from protositex.classifier import Classifier

Record = Mapping[str, Any]

TYPES = {
    **dict.fromkeys(["decision", *LINK_RULES], pa.int8()),
    **dict.fromkeys(["score", "shortfall"], pa.float64()),
}


class ResultColumns:
    def __init__(
        self, classifier: Classifier, exemplars: bool, versus: str | None, top_k: int | None
    ) -> None:
        self.labels, self.versus = classifier.labels, versus
        self.single_label = not classifier.spec.multi_label
        self.ranks = top_k and min(top_k, len(self.labels))
        themed = ["theme", *["exemplar"] * exemplars] if classifier.prototypes else []
        self.has_links = classifier.spec.pair is not None
        self.reasons = ["links"] if self.has_links else ["clause", *themed]

    def header(self, taken: Collection[str]) -> dict[str, pa.DataType]:
        """No column of the input is replaced, even by a later model's results."""
        own = ["decision", "score", *self.reasons]
        columns = [("predicted", "labels")]
        if self.single_label:
            columns += [("predicted", field) for field in own[1:]]
        if self.ranks:
            columns += [
                (f"top{n + 1}", part) for n in range(self.ranks) for part in ["label", *own]
            ]
        else:
            columns += [(label, field) for label in self.labels for field in own]
        if self.has_links:
            columns += [("versus", "label"), ("versus", "links")]
            columns += [("reproduced_by", rule) for rule in LINK_RULES]
        elif self.versus:
            columns += [("versus", field) for field in ["shortfall", *self.reasons]]
        names = [f"{owner}_{field}" for owner, field in columns]
        endings = chain([""], (f"_{number}" for number in count(2)))
        ending = next(e for e in endings if not any(name + e in taken for name in names))
        header: dict[str, pa.DataType] = {}
        for name, (_, field) in zip(names, columns, strict=True):
            name += ending
            # A label may itself be called `predicted`.
            while name in header or name in taken:
                name += "_"
            header[name] = TYPES.get(field, pa.string())
        return header

    def cells(self, record: Record) -> list[Any]:
        reasons = {label: self._reasons(record, label) for label in record["labels"]}
        none = [None] * len(self.reasons)

        def own(label: str) -> list[Any]:
            return [int(label in reasons), record["scores"].get(label), *reasons.get(label, none)]

        cells: list[Any] = ["; ".join(reasons)]
        if self.single_label:
            cells += own(record["labels"][0])[1:] if reasons else [None, *none]
        if self.ranks:
            best = list(record["scores"])[: self.ranks]
            cells += [cell for label in best for cell in (label, *own(label))]
        else:
            cells += [cell for label in self.labels for cell in own(label)]
        if self.has_links:
            cells += _against_rival(record)
        elif self.versus:
            cells += [record["versus"]["shortfall"], *self._of(record, record["versus"]["closest"])]
        return cells

    def _reasons(self, record: Record, label: str) -> list[Any]:
        if self.has_links:
            return [link_summary(record, label)]
        entry = next(entry for entry in record["evidence"] if entry["label"] == label)
        return self._of(record, entry["clauses"][0])

    def _of(self, record: Record, clause: Record | None) -> list[Any]:
        found = {}
        if clause:
            found["clause"] = record["text"][clause["start"] : clause["end"]]
        if clause and clause["prototype"]:
            cited = record["prototypes"][clause["prototype"]]
            found["theme"] = cited["name"] or clause["prototype"]
            found["exemplar"] = next((one["text"] for one in cited["exemplars"]), None)
        return [found.get(field) for field in self.reasons]


def _against_rival(record: Record) -> list[Any]:
    """A rule reproduces the choice if it prefers every predicted label to the rival."""
    answers = record["reproduced"]
    rival = next((x["label"] for x in record["links"] if x["label"] not in record["labels"]), None)
    return [
        rival,
        rival and link_summary(record, rival),
        *(int(all(one[rule] for one in answers)) if answers else None for rule in LINK_RULES),
    ]
