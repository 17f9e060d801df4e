"""What a pair model's explanation has, besides the fields of any other."""

from collections.abc import Mapping
from typing import Any, TypedDict

from protositex.explain.records import Explanation

LINKS_SUMMARISED = 3
# What `evaluate` compares a predicted label with, and the rules by which it does.
RIVALS = {
    "one": "One rival",
    "runner_up": "The runner-up",
    "each": "Each rival in turn",
    "all": "All rivals at once",
}
LINK_RULES = ("magnitude", "concentration")
RULES = (*LINK_RULES, "either", "both")


class Link(TypedDict):
    start: int
    end: int
    label_start: int
    label_end: int
    """These two are offsets into the label's wording."""
    strength: float


class LabelLinks(TypedDict):
    label: str
    wording: str
    score: float
    shortlisted: bool
    """If not, the label scores 0, and was paired with the text only for these links."""
    magnitude: float
    """The sum of all its links, of which only the strongest may be listed."""
    concentration: float
    """Its strongest link."""
    links: list[Link]


class Reproduction(TypedDict):
    """Whether each rule, given only the links, prefers `label` to `versus` as the model did."""

    label: str
    versus: str
    magnitude: bool
    concentration: bool


class PairExplanation(Explanation):
    """Its `evidence` and `prototypes` are empty."""

    links: list[LabelLinks]
    """Those of the predicted labels, and then those of the label that they are compared with."""
    reproduced: list[Reproduction]


def linked_words(text: str, entry: LabelLinks, link: Link) -> tuple[str, str]:
    return text[link["start"] : link["end"]], entry["wording"][
        link["label_start"] : link["label_end"]
    ]


def link_summary(record: Mapping[str, Any], label: str) -> str:
    """A label's strongest links, as in "sent → arrival; card → card"."""
    entry = next(one for one in record["links"] if one["label"] == label)
    links = entry["links"][:LINKS_SUMMARISED]
    return "; ".join(" → ".join(linked_words(record["text"], entry, link)) for link in links)


def verdict(one: Reproduction) -> str:
    if one["magnitude"] and one["concentration"]:
        return "The links reproduce this choice, by their sum and by the strongest."
    if one["magnitude"]:
        return "The links reproduce this choice by their sum, but not by the strongest."
    if one["concentration"]:
        return "The links reproduce this choice by the strongest, but not by their sum."
    return "The links do not reproduce this choice, so do not take them for its reason."
