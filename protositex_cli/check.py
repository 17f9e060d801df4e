"""`protositex check`."""

import argparse
from typing import TYPE_CHECKING

from protositex.data.documents import Columns, Document
from protositex.pair.wording import choose_wordings
from protositex.training.config import Config
from protositex.training.objective import check_measurable
from protositex_cli import options, train
from tracking.locations import local_path

if TYPE_CHECKING:
    from protositex.data.checking import Checked

MOST_LABELS_SHOWN = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`train` and `tune` make the same checks, and then those that need the encoder."
    parser.add_argument(
        "data", metavar="DATA", help="a file, or a folder of train, validation and test"
    )
    parser.add_argument("--config", metavar="F", help="a YAML file of settings, checked as well")
    options.add_fields(parser, Config, [*Columns.model_fields, "task", "seed"])


def run(arguments: argparse.Namespace) -> None:
    from protositex.data.checking import choose_labels, read_checked
    from protositex.data.splits import find_splits, make_splits
    from protositex_cli.terminal import make_console, show_log_messages, text_table

    config, console = train.configure(arguments)({}), make_console()
    show_log_messages(console)
    # The remarks are held back, so that a long table does not push them off the screen.
    with console.capture() as remarks:
        checked = read_checked(find_splits(local_path(arguments.data)), config)
        splits = make_splits(checked, config.seed)
        labels, multi_label = choose_labels(config.task, splits.train)
    check_measurable(config, splits.validation)
    choose_wordings(labels, config.descriptions)
    facts = [_facts(documents) for documents in checked.documents.values()]
    rows = [[name, *(f"{own[name]:,}" for own in facts)] for name in facts[0]]
    console.print(text_table(["", *checked.documents], rows, numbers=True), "")
    console.print(text_table(["label", *checked.documents], _label_rows(checked), numbers=True), "")
    console.file.write(remarks.get())
    sizes = ", ".join(f"{len(own):,} {split}" for split, own in vars(splits).items() if own)
    task = "multi-label" if multi_label else "single-label"
    console.print(f"Ready: {task}, {len(labels):,} labels. Rows used: {sizes}.", soft_wrap=True)


def _facts(documents: list[Document]) -> dict[str, int]:
    import numpy as np

    lengths = np.fromiter((len(document.text) for document in documents), np.int64)
    counts = np.fromiter((len(document.labels) for document in documents), np.int64)
    return {
        "rows": len(documents),
        "with no label": int((counts == 0).sum()),
        "with several labels": int((counts > 1).sum()),
        "with spans": sum(bool(document.spans) for document in documents),
        "characters, median": int(np.median(lengths)),
        "95th percentile": int(np.percentile(lengths, 95)),
        "longest": int(lengths.max()),
    }


def _label_rows(checked: Checked) -> list[list[str]]:
    """The commonest first. Of very many, those in the middle are left out."""
    counts = checked.label_counts.values()
    train = checked.label_counts["train"]
    labels = sorted(set().union(*counts), key=lambda label: (-train[label], label))
    rows = [[label, *(f"{own[label]:,}" for own in counts)] for label in labels]
    if len(rows) > MOST_LABELS_SHOWN:
        half = MOST_LABELS_SHOWN // 2
        rows[half:-half] = [[f"({len(rows) - 2 * half:,} more)"]]
    return rows
