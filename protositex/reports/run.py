"""The report of a training run: scores, losses, confusions, prototypes and doubtful rows."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from protositex.classifier import Classifier
from protositex.data.documents import Document
from protositex.model.prototype_head import PrototypeHead
from protositex.reports.cards import by_flag, by_label, make_cards
from protositex.reports.clause_map import clause_map
from protositex.reports.curves import charts
from protositex.reports.mistakes import confusions, suspects
from protositex.reports.page import colours_of, render
from protositex.reports.quoting import quote
from protositex.reports.survey import Survey, survey
from protositex.reports.usage import add_usage
from protositex.storage import whole_file


def write_run_report(
    classifier: Classifier,
    train: Sequence[Document],
    validation: Sequence[Document],
    history: Sequence[Mapping[str, float]],
    path: Path,
) -> None:
    """Reads a bounded sample of each split. `history` has a row of metrics for each `step`."""
    learnt, tested = survey(classifier, train), survey(classifier, validation)
    pairs = confusions(tested)
    page = render(
        "run.html",
        "gallery",
        spec=classifier.spec,
        config=classifier.training.get("config", {}),
        scores=classifier.training.get("scores", {}),
        thresholds=classifier.thresholds,
        charts=charts(history),
        pairs=pairs,
        confused=[(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]],
        suspects=suspects(learnt, classifier.labels, partial(quote, classifier)),
        **_gallery(classifier, learnt, tested),
    )
    with whole_file(path) as file:
        file.write(page)


def measured_gallery_page(
    classifier: Classifier, train: Sequence[Document], validation: Sequence[Document]
) -> str:
    """The gallery of the report alone, for a model that has been edited since its run."""
    values = _gallery(classifier, survey(classifier, train), survey(classifier, validation))
    return render("prototypes.html", "gallery", measured=True, **values)


def _gallery(classifier: Classifier, train: Survey, validation: Survey) -> dict[str, Any]:
    cards = []
    if isinstance(classifier.head, PrototypeHead):
        cards = make_cards(classifier.prototypes, classifier.head.prototypes.numpy(force=True))
        add_usage(cards, train, validation, partial(quote, classifier))
    return {
        "colours": colours_of(classifier.labels),
        "train": train,
        "validation": validation,
        "cards": cards,
        "groups": by_label(cards),
        "flagged": by_flag(cards),
        "map": clause_map(cards, validation.all_decisions(), partial(quote, classifier)),
    }
