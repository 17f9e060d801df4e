"""What `predict` and `explain` share: their input, and their records as lines or as a table."""

import argparse
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import TYPE_CHECKING, Any

from protositex.data.documents import (
    Columns,
    Document,
    PlacedRow,
    Row,
    is_blank,
    parse_text,
    rows_of,
)
from protositex.data.reading import texts_of
from protositex.data.tables import Table
from protositex.errors import UserError
from protositex_cli import batch, options
from protositex_cli.terminal import counted, make_console, printable, show_log_messages
from ray_jobs import files

if TYPE_CHECKING:
    from protositex.classifier import Classifier, Thresholds

TEXT_FIELDS = ("text_column", "id_column", "sheet", "encoding", "quoting")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        type=options.location,
        help="a file or a folder, here or on S3",
    )
    parser.add_argument("--text", action="append", help="a text, in place of FILE; may be repeated")
    parser.add_argument(
        "--out",
        metavar="F",
        type=options.location,
        help="a .jsonl file, or a .csv, .tsv, .xlsx or .parquet table that keeps FILE's columns; "
        "here or on S3 (default: print)",
    )
    parser.add_argument(
        "--top-k", metavar="K", type=int, help="keep the scores of the K best labels only"
    )
    batch.add_arguments(parser)
    options.add_fields(parser, Columns, TEXT_FIELDS)


class Input:
    """FILE or the --text flags, which can be read again and again."""

    def __init__(self, file: object, arguments: argparse.Namespace) -> None:
        if (file is None) == (arguments.text is None):
            raise UserError('give either a FILE or --text "...".')
        self.name, self.texts = arguments.file, arguments.text
        self.columns = Columns(**({} if self.texts else options.given_fields(arguments, Columns)))
        self.files = [] if self.texts else files.input_files(str(file))

    def tables(self) -> Iterator[AbstractContextManager[Table]]:
        if self.texts:
            rows = ((f"--text {n}", {"text": text}) for n, text in enumerate(self.texts, 1))
            yield nullcontext(Table({}, rows))
        yield from (files.opened(file, self.columns) for file in self.files)

    def rows(self) -> Iterator[PlacedRow]:
        for opened in self.tables():
            with opened as table:
                yield from table.rows

    def documents(self) -> Iterator[Document]:
        return texts_of(self.rows(), self.columns)


@dataclass(frozen=True)
class Request:
    """What is asked of the model. It is sent to Ray's workers."""

    evidence: bool
    versus: str | None
    top_k: int | None

    def __call__(
        self, classifier: Classifier, documents: Iterable[Document], thresholds: Thresholds
    ) -> Iterator[Any]:
        if self.evidence:
            return classifier.stream_explanations(documents, thresholds, self.versus, self.top_k)
        return classifier.stream_predictions(documents, thresholds, self.top_k)


def run(
    arguments: argparse.Namespace,
    explaining: bool,
    show: Callable[[Classifier, Iterable[Any]], None] | None = None,
) -> None:
    """Without --out, `show` prints the records, if they are not to be JSON."""
    show_log_messages(make_console(stderr=True))
    if arguments.workers:
        batch.check_arguments(arguments)
    suffix = options.check_output(arguments.out, batch.SUFFIXES, arguments.file)
    source = Input(arguments.file, arguments)
    as_table = suffix not in (None, ".jsonl")
    request = Request(explaining or as_table, getattr(arguments, "versus", None), arguments.top_k)
    if as_table:
        write = _table_writer(source, request, explaining, arguments.out, str(suffix))
    elif not arguments.workers:
        # A bad row must not wait for the model to reach it. A pipe wants its first record soon.
        deque(islice(source.documents(), None if suffix else 1), maxlen=0)

    if arguments.workers:
        classifier, lines = batch.score(arguments, request, source.files, source.columns)
        with closing(lines):
            if as_table:
                write(classifier, map(json.loads, lines))
            else:
                files.write_whole(lines, arguments.out)
        return
    classifier, thresholds = options.load_model(arguments)
    records = request(classifier, _with_remarks(source), thresholds)
    if as_table:
        write(classifier, counted(records))
    elif show and not suffix:
        show(classifier, records)
    else:
        options.write_records(counted(records) if suffix else records, arguments.out)


def _with_remarks(source: Input) -> Iterator[Document]:
    """Tells at the end what the records do not: that there was nothing to read."""
    total = blank = 0
    for document in source.documents():
        total += 1
        blank += is_blank(document.text)
        yield document
    if blank or not total:
        remark = f"No text, and so no labels, in {rows_of(blank)} of {total:,}."
        message = remark if total else f"{source.name} has no rows."
        make_console(stderr=True).print(printable(message), soft_wrap=True)


def _table_writer(
    source: Input, request: Request, explaining: bool, out: Any, suffix: str
) -> Callable[[Classifier, Iterable[Any]], None]:
    """Reads the input through, and gives what will write it out again with its records."""
    from protositex.data.carried_columns import CarriedColumns
    from protositex.data.result_columns import ResultColumns
    from protositex.data.writing import check_fits_a_sheet, write_table

    carried = CarriedColumns(source.columns, for_excel=suffix == ".xlsx")
    for opened in source.tables():
        with opened as table:
            carried.add(table)
    own = carried.header()

    def write(classifier: Classifier, records: Iterable[Any]) -> None:
        results = ResultColumns(classifier, explaining, request.versus, request.top_k)
        header = own | results.header(own)
        if carried.for_excel:
            check_fits_a_sheet(carried.rows, len(header))
        rows = (
            [*map(row.get, own), *results.cells(record)] for row, record in _paired(source, records)
        )
        with files.whole_output(out) as file:
            write_table(file, suffix, header, rows)

    return write


def _paired(source: Input, records: Iterable[Any]) -> Iterator[tuple[Row, Any]]:
    for placed, record in zip_longest(source.rows(), records):
        if not (placed and record) or parse_text(placed[1], source.columns) != record["text"]:
            raise UserError(f"{source.name} changed while it was read. Run the command again.")
        yield placed[1], record
