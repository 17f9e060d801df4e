"""The flags with which a pair model's labels and shortlist are changed as it is loaded."""

import argparse
from typing import TYPE_CHECKING, Any

from protositex.errors import UserError
from protositex.pair.wording import read_descriptions
from tracking.locations import local_path

if TYPE_CHECKING:
    from protositex.classifier import Classifier


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a pair model")
    group.add_argument(
        "--shortlist", metavar="N", type=int, help="pair each text with N labels; 0 for all"
    )
    group.add_argument(
        "--add-label",
        action="append",
        metavar="LABEL[=WORDS]",
        help="also score a label that the model was not trained on; may be repeated",
    )
    group.add_argument(
        "--descriptions",
        metavar="FILE",
        help="a YAML or JSON file of labels, new or known, and the words to read for each",
    )


def settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """These flags with their file read, so that they can be sent to another machine."""
    given = arguments.descriptions or {}
    descriptions = read_descriptions(local_path(given) if isinstance(given, str) else given)
    descriptions |= read_descriptions(
        dict(x.partition("=")[::2] for x in arguments.add_label or [])
    )
    return {"shortlist": arguments.shortlist, "add_label": None, "descriptions": descriptions}


def adapted(classifier: Classifier, arguments: argparse.Namespace) -> Classifier:
    from protositex.pair.classifier import PairClassifier

    shortlist, descriptions = arguments.shortlist, settings(arguments)["descriptions"]
    if shortlist is None and not descriptions:
        return classifier
    if not isinstance(classifier, PairClassifier):
        raise UserError(
            "--shortlist, --add-label and --descriptions need a model of the recipe pair. "
            "Leave them out, or train with --recipe pair."
        )
    classifier = classifier.with_labels(descriptions)
    return classifier if shortlist is None else classifier.with_shortlist(shortlist)
