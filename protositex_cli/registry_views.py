"""Comparisons and histories as they look on a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from protositex.evaluation.names import flat
from protositex_cli.terminal import printable, text_table

Record = Mapping[str, Any]

PROTOTYPES_SHOWN = 10
VERDICTS = {
    "promoted": "Promoted: version {version} of {name} is the champion.",
    "refused": "Refused: version {version} of {name} is not promoted.",
    "unchanged": "Version {version} of {name} is the champion already.",
    "overtaken": "Version {version} of {name} passed, but another change came first.",
}


def comparison_view(record: Record) -> RenderableType:
    parts: list[RenderableType] = []
    if "measures" in record:
        parts += [_measures(record), "", _labels(record), ""]
    if "prototypes" in record:
        parts += [*(Text(printable(line)) for line in _prototypes(record["prototypes"])), ""]
    if untested := record.get("untested_labels"):
        note = f"No row has these labels, so they are untested: {', '.join(untested)}"
        parts += [Text(printable(note), "yellow"), ""]
    if gates := record["gates"]:
        rows = ([one["gate"], "holds" if one["holds"] else "FAILS", one["detail"]] for one in gates)
        parts += [text_table(["Gate", "", ""], rows), ""]
    verdict = VERDICTS[record["outcome"]]
    if record["dry_run"] and record["outcome"] != "unchanged":
        verdict = "Dry run: version {version} of {name} would be {outcome}."
    colour = "red" if record["outcome"] == "refused" else "green"
    return Group(*parts, Text(printable(verdict.format(**record)), f"bold {colour}"))


def _sides(record: Record) -> dict[str, Any]:
    numbers = {"champion": record["champion"], "candidate": record["version"]}
    measures = record["measures"]
    return {f"{side} ({n})": measures[side] for side, n in numbers.items() if side in measures}


def _measures(record: Record) -> Table:
    sides = {side: flat(measures) for side, measures in _sides(record).items()}
    names = dict.fromkeys(name for own in sides.values() for name in own)
    rows = ([name, *(_percent(own.get(name)) for own in sides.values())] for name in names)
    return text_table(["Measure", *sides], rows, numbers=True)


def _labels(record: Record) -> Table:
    sides = {side: measures["per_label"] for side, measures in _sides(record).items()}
    labels = {label: found for own in sides.values() for label, found in own.items()}
    rows = (
        [
            label,
            *(_percent(own.get(label, {}).get("f1")) for own in sides.values()),
            found["support"],
        ]
        for label, found in labels.items()
    )
    return text_table(["F1 of label", *sides, "support"], rows, numbers=True)


def _prototypes(changes: Record) -> Iterator[str]:
    kinds = ("added", "removed", "changed")
    counts = ", ".join(f"{len(changes[kind])} {kind}" for kind in kinds)
    yield f"Prototypes: {counts}, {changes['unchanged']} unchanged"
    for kind in kinds:
        for one in changes[kind][:PROTOTYPES_SHOWN]:
            line = f"  {kind} {one['id']} ({one['name']})"
            if kind == "changed":
                line += ": was {was[id]} ({was[name]}), exemplars".format(**one)
                line += " +{exemplars_gained} -{exemplars_lost}".format(**one)
            yield line
        if len(changes[kind]) > PROTOTYPES_SHOWN:
            yield f"  and {len(changes[kind]) - PROTOTYPES_SHOWN} more {kind}: see --json"


def history_view(record: Record) -> RenderableType:
    rows = (
        [
            event["entry"],
            (event["time"] or "")[:16].replace("T", " "),
            event["action"],
            event["version"],
            _scores(event.get("comparison") or {}),
            event["by"],
            _why(event),
        ]
        for event in record["events"]
    )
    table = text_table(["Entry", "When (UTC)", "What", "Version", "Macro-F1", "Who", "Why"], rows)
    now = f"The champion is version {record['champion']}."
    if record["champion"] is None:
        now = "There is no champion."
    if record["pending"]:
        now += f" The move to version {record['pending']} is unfinished: run its command again."
    return Group(table, "", now)


def _scores(comparison: Record) -> str:
    if gain := comparison.get("macro_f1"):
        return f"{_percent(gain['candidate'])} ({100 * gain['gain']:+.1f})"
    if measures := comparison.get("measures"):
        return _percent(measures["candidate"]["overall"]["macro_f1"])
    return ""


def _why(event: Record) -> str:
    gates = (event.get("comparison") or {}).get("gates", [])
    failed = ", ".join(gate["gate"] for gate in gates if not gate["holds"])
    return " ".join(filter(None, [event["reason"], failed and f"(failed: {failed})"]))


def _percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"
