"""Trains a plan's recipes side by side, and writes the table. Run again, it carries on."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cells import Cell, make_cells
from benchmarks.command import exit_after, make_parser, positive, say, split_of, write_text
from benchmarks.curves import plot_curves
from benchmarks.plan import Plan, read_plan
from benchmarks.processes import work_through
from benchmarks.runs import CODE, Data, Run
from benchmarks.sets import held_out
from benchmarks.table import as_markdown, summarise
from protositex.errors import UserError
from protositex.model.pretrained import current_revision
from protositex.places import DiskPlace
from protositex.storage import remove_folder, write_json


def main(argv: Sequence[str]) -> None:
    arguments = _parse(argv)
    plan, split = read_plan(arguments.plan), split_of(arguments)
    if unknown := [name for name in arguments.keep if name not in plan.recipes]:
        raise UserError(f"--keep {unknown[0]}: {arguments.plan} has no such recipe.")
    cells = make_cells(plan, arguments.data.resolve(), arguments.out.resolve())
    fingerprints = _check_data(cells, split)
    if not arguments.no_training:
        for encoder in {run.config.encoder for cell in cells for run in cell.trials}:
            current_revision(encoder)
    with DiskPlace.at(arguments.out).claimed():
        stale = _settle_stale(cells, fingerprints, arguments)
        try:
            failed = [] if arguments.no_training else work_through(cells, split, arguments.jobs)
        finally:
            table = _write_results(plan, cells, stale, arguments)
    print(table)
    if failed:
        raise UserError(
            f"{len(failed)} of the runs failed, such as {failed[0]}; the reasons are above. "
            "Correct the plan, or lower --jobs if memory ran out, and run the command again."
        )


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("plan", type=Path, help="a YAML file, such as those in benchmarks/plans")
    parser.add_argument("--out", type=Path, required=True, help="plans that share it share runs")
    parser.add_argument("--jobs", type=positive, default=1, help="how many runs go on at once")
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="RECIPE",
        help="use this recipe's finished runs, marked, though the code or the data has changed",
    )
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--redo", action="store_true", help="delete and repeat runs from other code or data"
    )
    modes.add_argument(
        "--no-training", action="store_true", help="only write the table of what is finished"
    )
    return parser.parse_args(argv)


def _check_data(cells: Sequence[Cell], split: str) -> dict[Data, str]:
    """Reads every set before anything is trained, and gives their fingerprints."""
    fingerprints = {}
    for data in dict.fromkeys(cell.trials[0].data for cell in cells):
        splits = data.read()
        held_out(splits, split, data.name)
        if data.spans and not any(document.spans for document in splits.train):
            raise UserError(f"the set {data.name!r} has no spans. Take `spans` out of its row.")
        fingerprints[data] = splits.fingerprint()
    return fingerprints


def _settle_stale(
    cells: Sequence[Cell], fingerprints: dict[Data, str], arguments: argparse.Namespace
) -> set[Path]:
    """Gives the folders of the runs from other code or data that are to be used all the same."""

    def is_stale(run: Run) -> bool:
        origin = run.origin()
        return bool(origin and (origin["code"], origin["data"]) != (CODE, fingerprints[run.data]))

    stale = [(cell, run) for cell in cells for own in cell.runs for run in own if is_stale(run)]
    # An unfinished run is never kept: it would be made half by each code.
    kept = {
        run.folder
        for cell, run in stale
        if cell.recipe in arguments.keep and run.figures("validation")
    }
    others = sorted({run.folder for _, run in stale} - kept)
    if others and not arguments.redo:
        raise UserError(
            f"{len(others)} of the runs, such as {others[0]}, came from other code or data. Pass "
            "--redo to repeat them, --keep RECIPE to use its finished ones, or another --out."
        )
    for folder in others:
        # Moved first, since one that was only half removed could pass for a current run.
        remove_folder(folder.with_name(".stale"))
        remove_folder(folder.rename(folder.with_name(".stale")))
    return kept


def _write_results(
    plan: Plan, cells: Sequence[Cell], stale: set[Path], arguments: argparse.Namespace
) -> str:
    name, split = arguments.plan.stem, split_of(arguments)
    folder = arguments.out / name
    summary = summarise(cells, split, stale)
    table = as_markdown(summary, name)
    write_json(folder / f"{split}.json", summary)
    write_text(folder / f"{split}.md", table)
    for row in plan.rows:
        (folder / row).mkdir(exist_ok=True)
        firsts = {c.recipe: run for c in cells if c.row == row for run in c.chosen()[:1]}
        for recipe in plan.recipes:
            link = folder / row / recipe
            link.unlink(missing_ok=True)
            if run := firsts.get(recipe):
                link.symlink_to("../.." / run.folder.relative_to(run.out))
        for group, recipes in plan.curves.items():
            if histories := {one: firsts[one].history() for one in recipes if one in firsts}:
                plot_curves(histories, f"{row}: {group}").savefig(folder / row / f"{group}.png")
    say(f"Wrote {folder / split}.md and .json.")
    return table


if __name__ == "__main__":
    exit_after(main)
