"""Explanations, measures and prototypes as they look on a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from protositex_cli.pair_views import links_view, reproduction_view
from protositex_cli.terminal import printable, text_table

if TYPE_CHECKING:
    from protositex.evaluation.accuracy import Measures
    from protositex.explain.prototypes import Prototype
    from protositex.explain.records import ClauseEvidence, Contrast, Explanation, Versus
    from protositex.pair.records import PairExplanation

COLOURS = ("green", "cyan", "magenta", "yellow", "blue", "red")
CLAUSES_SHOWN = 3
EXEMPLARS_SHOWN = 3


def explanation_view(record: Explanation, labels: Sequence[str]) -> RenderableType:
    if "links" in record:
        return links_view(cast("PairExplanation", record))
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
            lines.append(_clause(record, clause, colour))
            if rank == 0:
                lines += _citation(record, clause)
        lines += _more(len(clauses))
    lines = lines or [_indented(Text("no label", "dim"), 2)]
    if "versus" in record:
        lines += _versus(record, record["versus"])
    return Group(text, *lines)


def _versus(record: Explanation, versus: Versus) -> list[RenderableType]:
    other, closest = versus["label"], versus["closest"]
    lines: list[RenderableType] = []
    if closest and other not in record["labels"]:
        heading = Text.assemble(
            (f"not {printable(other)}", "bold"),
            f" {record['scores'][other]:.2f} ",
            (f"(needs {versus['needed']:.2f}; logit {versus['shortfall']:.2f} short)", "dim"),
        )
        quoted = _quoted(record["text"][closest["start"] : closest["end"]])
        lines += [_indented(heading, 2), _indented(Text(f"closest: {quoted}"), 4)]
        lines += _citation(record, closest)
    for contrast in versus["contrasts"]:
        lines += _contrast(record, contrast, other)
    return lines


def _contrast(record: Explanation, contrast: Contrast, other: str) -> list[RenderableType]:
    margin, bias, clauses = contrast["margin"], contrast["bias"], contrast["clauses"]
    heading = Text.assemble(
        (printable(f"{contrast['label']} rather than {other} "), "bold"),
        (f"(margin {margin:.2f} = bias {bias:.2f} + clauses {margin - bias:.2f})", "dim"),
    )
    largest = sorted(clauses, key=lambda clause: -abs(clause["contribution"]))[:CLAUSES_SHOWN]
    lines = [_clause(record, clause, "") for clause in clauses if clause in largest]
    return [_indented(heading, 2), *lines, *_more(len(clauses))]


def _clause(record: Explanation, clause: Mapping[str, Any], style: str) -> RenderableType:
    quoted = _quoted(record["text"][clause["start"] : clause["end"]])
    return _indented(Text.assemble(f"{clause['contribution']:+.2f} ", (quoted, style)), 4)


def _more(clauses: int) -> list[RenderableType]:
    left_out = clauses - CLAUSES_SHOWN
    return [_indented(Text(f"and {left_out} more", "dim"), 4)] if left_out > 0 else []


def _citation(record: Explanation, clause: ClauseEvidence) -> list[RenderableType]:
    if "silenced_by" in clause:
        return [
            _indented(Text(printable(f"is silenced by the disabled {clause['silenced_by']}")), 6)
        ]
    if clause["prototype"] is None:
        return []
    prototype = record["prototypes"][clause["prototype"]]
    line = f"is {clause['similarity']:.2f} similar to {clause['prototype']} ({prototype['name']})"
    exemplars = prototype["exemplars"][:EXEMPLARS_SHOWN]
    return [
        _indented(Text(printable(line)), 6),
        *_summary(prototype.get("summary", ""), 8),
        *(_exemplar(one["text"], one["id"], 8) for one in exemplars),
    ]


def prototype_view(prototype: Prototype) -> RenderableType:
    heading = Text.assemble((printable(prototype.id), "bold"), f" {printable(prototype.name)}")
    exemplars = (_exemplar(one.text, one.id, 2) for one in prototype.exemplars)
    return Group(heading, *_summary(prototype.summary, 2), *exemplars)


def _summary(summary: str, indent: int) -> list[RenderableType]:
    return [_indented(Text(printable(summary), "italic"), indent)] if summary else []


def measures_view(by_split: Mapping[str, Measures]) -> RenderableType:
    """Overall measures of each split, and the per-label measures of the last, in percent."""
    name, last = list(by_split.items())[-1]
    overall = text_table(["Measure", *by_split], numbers=True)
    overall.add_row("documents", *(str(measures["documents"]) for measures in by_split.values()))
    splits = by_split.values()
    _add_section(overall, "", [one["overall"] for one in splits])
    _add_section(overall, "Evidence", [one.get("evidence", {}) for one in splits])
    _add_section(overall, "Prototypes", [one.get("prototypes", {}) for one in splits])
    per_label = text_table(
        [f"Label ({name})", "precision", "recall", "f1", "support"], numbers=True
    )
    for label, own in last["per_label"].items():
        percentages = (
            f"{100 * value:.1f}" for value in (own["precision"], own["recall"], own["f1"])
        )
        per_label.add_row(Text(printable(label)), *percentages, str(own["support"]))
    unseen = sorted({label for one in by_split.values() for label in one["unseen_labels"]})
    note = f"Not among the model's labels, and so counted as missed: {', '.join(unseen)}"
    notes = [Text(printable(note), "yellow")] if unseen else []
    links = ["", reproduction_view(last["links"])] if last.get("links") else []
    return Group(overall, "", per_label, *notes, *links)


def _add_section(table: Table, title: str, by_split: Sequence[Mapping[str, float]]) -> None:
    """A row for each measure that any split has, with a dash for the splits that lack it."""
    keys = dict.fromkeys(key for own in by_split for key in own)
    if title and keys:
        table.add_row()
        table.add_row(Text(title, "bold"))
    for key in keys:
        table.add_row(key, *(f"{100 * own[key]:.1f}" if key in own else "-" for own in by_split))


def _exemplar(text: str, source: str, indent: int) -> RenderableType:
    return _indented(Text.assemble(_quoted(text), (f" {printable(source)}", "dim")), indent)


def _quoted(text: str) -> str:
    return f'"{" ".join(printable(text).split())}"'


def _indented(text: Text, indent: int) -> RenderableType:
    return Padding(text, (0, 0, 0, indent), expand=False)
