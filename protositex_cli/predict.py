"""`protositex predict`."""

import argparse

from protositex_cli import batch, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_texts(parser)
    batch.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from protositex_cli.terminal import counted

    if arguments.workers:
        from protositex.classifier import Classifier

        batch.run(arguments, Classifier.stream_predictions)
        return
    documents = options.read_input(arguments)
    classifier, thresholds = options.load_model(arguments)
    records = classifier.stream_predictions(documents, thresholds)
    options.write_records(counted(records) if arguments.out else records, arguments.out)
