"""Judges a training state on validation, as the finished model that it would become."""

import torch

from protositex.classifier import Classifier
from protositex.data.tokenise import Tokeniser
from protositex.evaluation import names
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.evaluate import evaluate
from protositex.model.encoder import ClauseEncoder, prediction_precision
from protositex.model.pretrained import load_tokenizer
from protositex.pair.classifier import PairClassifier
from protositex.training.engine import WEIGHTS
from protositex.training.events import Evaluated
from protositex.training.finishing import Finished, finish
from protositex.training.learner import Learner
from protositex.training.objective import judged_by, needs_evidence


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
            job.config.balance,
            editable=False,
        )
        measures = finished.validation
        if encoder is not None:
            classifier = classifier_of(learner, finished, encoder)
            measures = measure_evidence(learner, classifier, job.samples.small)
        return Evaluated(step, measures, finished.prototypes)

    return learner.team.from_leader(judge)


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
