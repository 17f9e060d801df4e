"""Turns a learner's state into a model folder, with the scores that `evaluate` will give."""

from collections.abc import Mapping, Sequence

import numpy as np

from protositex.data.corpus import Corpus
from protositex.data.seen import text_keys
from protositex.description import DESCRIPTION
from protositex.evaluation.accuracy import Measures
from protositex.folder import save
from protositex.model.encoded import Encoded
from protositex.model.encoder import prediction_precision
from protositex.training.finishing import finish, measure_logits
from protositex.training.judging import (
    classifier_of,
    measure_evidence,
    needs_evidence,
    whole_encoder,
)
from protositex.training.learner import Learner
from protositex.training.passes import encode_together

DOCUMENTS_AT_ONCE = 2048


def write_model(learner: Learner, step: int, history: Sequence[Mapping[str, float]]) -> None:
    """Every worker calls this and encodes its share; the leader saves the model."""
    job, team, corpora = learner.job, learner.team, learner.corpora
    sample = learner.encode(learner.corpus, job.samples.final) if job.samples.final else None
    # Thresholds and scores come from the encoder as it will be loaded: whole, and as precise.
    encoder = whole_encoder(learner)
    precision = prediction_precision(learner.device)

    def read(corpus: Corpus, indices: Sequence[int]) -> Encoded:
        return encode_together(team, encoder, precision, corpus, indices)

    held_out = read(corpora["validation"], job.samples.validation)
    finished = finish(learner.head, job.spec, sample, held_out, job.config.exemplars)

    def score(split: str) -> Measures:
        if split == "validation" and len(held_out.examples) == job.split_sizes[split]:
            return finished.validation
        corpus = corpora[split]
        logits, gold = [], []
        for start in range(0, len(corpus), DOCUMENTS_AT_ONCE):
            part = read(corpus, range(start, min(start + DOCUMENTS_AT_ONCE, len(corpus))))
            logits.append(part.logits(finished.head))
            gold += [example.labels for example in part.examples]
        return measure_logits(
            finished.head, job.spec, finished.thresholds, np.concatenate(logits), gold
        )

    scores = {split: score(split) for split in ("validation", "test") if job.split_sizes[split]}
    if not team.leads:
        return
    classifier = classifier_of(learner, finished, encoder)
    if needs_evidence(job.config):
        measured = measure_evidence(learner, classifier, job.samples.final)
        scores["validation"]["evidence"] = measured["evidence"]
        scores["validation"]["prototypes"] = measured["prototypes"]
    classifier.training = {
        "run_id": job.run_id,
        "config": job.config.model_dump(mode="json"),
        "encoder_revision": job.encoder_revision,
        "data_fingerprint": job.fingerprint,
        "step": step,
        "scores": scores,
    }
    classifier.seen = {
        split: np.unique(text_keys(corpora[split].texts())) for split in ("train", "validation")
    }
    with job.folder.model.writing(last=DESCRIPTION) as path:
        save(classifier, path)
