"""Explanations, measures and prototypes as they look on a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from protositex_cli.terminal import printable

if TYPE_CHECKING:
    from protositex.evaluation.accuracy import Measures
    from protositex.explain.evidence import ClauseEvidence, Explanation
    from protositex.explain.prototypes import Prototype

COLOURS = ("green", "cyan", "magenta", "yellow", "blue", "red")
CLAUSES_SHOWN = 3
EXEMPLARS_SHOWN = 3


def explanation_view(record: "Explanation", labels: Sequence[str]) -> RenderableType:
    text = Text(printable(record["text"]))
    lines: list[RenderableType] = []
    for entry in record["evidence"]:
        label, clauses = entry["label"], entry["clauses"]
        colour = COLOURS[labels.index(label) % len(COLOURS)]
        text.stylize(f"underline {colour}", clauses[0]["start"], clauses[0]["end"])
        total = entry["logit"] - entry["bias"]
        sum_shown = f"(logit {entry['logit']:.2f} = bias {entry['bias']:.2f} + clauses {total:.2f})"
        heading = Text.assemble(
            (printable(label), f"bold {colour}"),
            f" {record['scores'][label]:.2f} ",
            (sum_shown, "dim"),
        )
        lines.append(_indented(heading, 2))
        for rank, clause in enumerate(clauses[:CLAUSES_SHOWN]):
            quoted = _quoted(record["text"][clause["start"] : clause["end"]])
            lines.append(
                _indented(Text.assemble(f"{clause['contribution']:+.2f} ", (quoted, colour)), 4)
            )
            if rank == 0:
                lines += _citation(record, clause)
        if len(clauses) > CLAUSES_SHOWN:
            lines.append(_indented(Text(f"and {len(clauses) - CLAUSES_SHOWN} more", "dim"), 4))
    return Group(text, *(lines or [_indented(Text("no label", "dim"), 2)]))


def _citation(record: "Explanation", clause: "ClauseEvidence") -> list[RenderableType]:
    if clause["prototype"] is None:
        return []
    prototype = record["prototypes"][clause["prototype"]]
    line = f"is {clause['similarity']:.2f} similar to {clause['prototype']} ({prototype['name']})"
    exemplars = prototype["exemplars"][:EXEMPLARS_SHOWN]
    return [
        _indented(Text(printable(line)), 6),
        *(_exemplar(one["text"], one["id"], 8) for one in exemplars),
    ]


def prototype_view(prototype: "Prototype") -> RenderableType:
    heading = Text.assemble((printable(prototype.id), "bold"), f" {printable(prototype.name)}")
    return Group(heading, *(_exemplar(one.text, one.id, 2) for one in prototype.exemplars))


def measures_view(by_split: Mapping[str, "Measures"]) -> RenderableType:
    """Overall measures of each split, and the per-label measures of the last, in percent."""
    name, last = list(by_split.items())[-1]
    overall = _table("Measure", *by_split)
    overall.add_row("documents", *(str(measures["documents"]) for measures in by_split.values()))
    for key in last["overall"]:
        overall.add_row(key, *(f"{100 * one['overall'][key]:.1f}" for one in by_split.values()))
    per_label = _table(f"Label ({name})", "precision", "recall", "f1", "support")
    for label, own in last["per_label"].items():
        percentages = (
            f"{100 * value:.1f}" for value in (own["precision"], own["recall"], own["f1"])
        )
        per_label.add_row(Text(printable(label)), *percentages, str(own["support"]))
    unseen = sorted({label for one in by_split.values() for label in one["unseen_labels"]})
    note = f"Not among the model's labels, and so counted as missed: {', '.join(unseen)}"
    return Group(overall, "", per_label, *([Text(printable(note), "yellow")] if unseen else []))


def _table(first: str, *others: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(Text(printable(first)), overflow="fold")
    for header in others:
        table.add_column(Text(printable(header)), justify="right")
    return table


def _exemplar(text: str, source: str, indent: int) -> RenderableType:
    return _indented(Text.assemble(_quoted(text), (f" {printable(source)}", "dim")), indent)


def _quoted(text: str) -> str:
    return f'"{" ".join(printable(text).split())}"'


def _indented(text: Text, indent: int) -> RenderableType:
    return Padding(text, (0, 0, 0, indent), expand=False)
