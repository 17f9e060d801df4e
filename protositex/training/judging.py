"""Judges a training state on validation, as the finished model that it would become."""

from collections.abc import Sequence

import torch

from protositex.classifier import Classifier
from protositex.data.documents import Document
from protositex.data.tokenise import Tokeniser
from protositex.errors import UserError
from protositex.evaluation import names
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.evaluate import evaluate
from protositex.model.encoder import ClauseEncoder, prediction_precision
from protositex.model.pretrained import load_tokenizer
from protositex.pair.classifier import PairClassifier
from protositex.training.config import Config
from protositex.training.engine import WEIGHTS
from protositex.training.events import Evaluated
from protositex.training.finishing import Finished, finish
from protositex.training.learner import Learner


def judged_by(config: Config) -> set[str]:
    return {config.objective, *(config.floor or ())}


def check_measurable(config: Config, validation: Sequence[Document]) -> None:
    for name in sorted(judged_by(config)):
        if name in names.NEEDS_EVIDENCE and config.recipe in ("baseline", "pair"):
            raise UserError(
                f"a {config.recipe} model has no {name}. Change --objective, --floor or --recipe."
            )
        if name in names.NEEDS_SPANS and not any(one.spans for one in validation):
            raise UserError(
                f"{name} is measured against spans, and no validation row has any. Add some, or "
                "change --objective or --floor."
            )


def merit(measures: Measures, config: Config) -> float:
    """Higher is better: from 0 to 1 where the floors are met, and else minus the shortfall."""
    if missed := names.shortfalls(measures, config.floor or {}):
        return -sum(missed.values())
    value = names.flat(measures).get(config.objective)
    if value is None:
        return 0.0
    return 1 - value if config.objective in names.LOWER_IS_BETTER else value


def evaluate_state(learner: Learner, step: int) -> Evaluated:
    """Every worker calls this and encodes its share."""
    job = learner.job
    sample = learner.encode(learner.corpus, job.samples.small) if job.samples.small else None
    held_out = learner.encode(learner.corpora["validation"], job.samples.validation)
    encoder = whole_encoder(learner) if needs_evidence(job.config) else None

    def judge() -> Evaluated:
        finished = finish(
            learner.head,
            job.spec,
            sample,
            held_out,
            job.config.exemplars,
            learner.removed,
            editable=False,
        )
        measures = finished.validation
        if encoder is not None:
            classifier = classifier_of(learner, finished, encoder)
            measures = measure_evidence(learner, classifier, job.samples.small)
        return Evaluated(step, measures, finished.prototypes)

    return learner.team.from_leader(judge)


def needs_evidence(config: Config) -> bool:
    return not names.NEEDS_EVIDENCE.isdisjoint(judged_by(config))


def measure_evidence(learner: Learner, classifier: Classifier, sample: list[int]) -> Measures:
    """On validation. The exemplars were chosen from the training documents in `sample`."""
    job = learner.job
    gold = learner.corpora["validation"].documents(job.samples.validation)
    rereads = not names.NEEDS_REREADING.isdisjoint(judged_by(job.config))
    training, reread = learner.corpus.documents(sample), names.LABELS_REREAD * rereads
    return evaluate(classifier, gold, classifier.cutoffs(), True, training, reread)


@torch.no_grad()
def whole_encoder(learner: Learner) -> ClauseEncoder:
    """The encoder as it will be loaded: in one piece, and in fp32. Every worker must call this."""
    encoder = learner.pretrained_encoder()
    for copy, trained in zip(
        encoder.parameters(), learner.engine.encoder.parameters(), strict=True
    ):
        copy.copy_(learner.engine.whole(trained, WEIGHTS))
    return encoder


def classifier_of(learner: Learner, finished: Finished, encoder: ClauseEncoder) -> Classifier:
    job = learner.job
    tokenizer = load_tokenizer(learner.encoder_source, job.encoder_revision)
    thresholds = [] if finished.thresholds is None else finished.thresholds.tolist()
    return (PairClassifier if job.spec.pair else Classifier)(
        job.spec,
        Tokeniser(tokenizer, job.spec.segmenting),
        encoder,
        finished.head,
        prediction_precision(learner.device),
        dict(zip(job.spec.labels, thresholds, strict=False)),
        finished.prototypes,
    )
