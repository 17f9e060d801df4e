"""A pair model's links, and how often they reproduce its choices, as they look on a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from protositex.pair.records import RIVALS, RULES, PairExplanation, linked_words, verdict
from protositex_cli.terminal import printable, text_table

LINKS_SHOWN = 3


def links_view(record: PairExplanation) -> RenderableType:
    text = Text(printable(record["text"]))
    lines: list[RenderableType] = [] if record["labels"] else [Text("no label", "dim")]
    for entry in record["links"]:
        label, links = entry["label"], entry["links"][:LINKS_SHOWN]
        predicted = label in record["labels"]
        name = (
            (printable(label), "bold green") if predicted else (f"not {printable(label)}", "bold")
        )
        score = f"{entry['score']:.2f}" if entry["shortlisted"] else "not shortlisted"
        total = f"(links sum to {entry['magnitude']:.2f})"
        lines.append(Text.assemble(name, f" {score} ", (total, "dim")))
        for link in links:
            words = " → ".join(linked_words(record["text"], entry, link))
            lines.append(Text(f"  {link['strength']:.3f} {printable(words)}"))
            if predicted:
                text.stylize("underline green", link["start"], link["end"])
    for one in record["reproduced"]:
        choice = printable(f"{one['label']} rather than {one['versus']}: ")
        style = "" if one["magnitude"] else "yellow"
        lines.append(Text.assemble((choice, "bold"), (verdict(one), style)))
    return Group(text, Padding(Group(*lines), (0, 0, 0, 2), expand=False))


def reproduction_view(entries: Sequence[Mapping[str, Any]]) -> RenderableType:
    def row(entry: Mapping[str, Any]) -> list[str]:
        shares = (
            f"{100 * entry['accuracy'][rule]:.1f} ({100 * entry['chance'][rule]:.3g})"
            for rule in RULES
        )
        curves = entry["by_confidence"]["either"], entry["by_k"]["concentration"]
        trends = ("-" if one["spearman"] is None else f"{one['spearman']:.2f}" for one in curves)
        setting = RIVALS[entry["rivals"]] + (", errors" if entry["texts"] == "errors" else "")
        return [setting, str(entry["questions"]), *shares, *trends]

    parts: list[RenderableType] = []
    for special, title in ((False, "Links of words"), (True, "With special tokens")):
        rows = (row(entry) for entry in entries if entry["special_tokens"] == special)
        parts += [text_table([title, "asked", *RULES, "ρ conf.", "ρ K"], rows, numbers=True), ""]
    note = (
        "The model's choices that each rule reproduces, in percent (and by chance). ρ: Spearman's, "
        "of `either` with the least confidence, and of concentration with K."
    )
    return Group(*parts, Text(note, "dim"))
