"""Turns a learner's state into a model folder, with the scores that `evaluate` will give."""

from collections.abc import Sequence

import numpy as np

from protositex.classifier import Classifier
from protositex.data.corpus import Corpus
from protositex.data.seen import text_keys
from protositex.data.tokenise import Tokeniser
from protositex.evaluation.accuracy import Measures
from protositex.folder import save
from protositex.model.encoded import Encoded
from protositex.model.encoder import prediction_precision
from protositex.model.pretrained import load_tokenizer
from protositex.training.engine import set_weights
from protositex.training.finishing import finish, measure_logits
from protositex.training.learner import Learner
from protositex.training.passes import encode_together

DOCUMENTS_AT_ONCE = 2048


def write_model(learner: Learner, step: int) -> None:
    """Every worker calls this and encodes its share; the leader saves the model."""
    job, team = learner.job, learner.team
    sample = learner.encode(learner.corpus, job.samples.large) if job.samples.large else None
    # Thresholds and scores come from the encoder as it will be loaded: whole, and as precise.
    encoder = learner.pretrained_encoder()
    set_weights(encoder, learner.engine.weights())
    precision = prediction_precision(learner.device)

    def read(corpus: Corpus, indices: Sequence[int]) -> Encoded:
        return encode_together(team, encoder, precision, corpus, indices)

    held_out = read(Corpus(job.folder.corpus("validation")), job.samples.validation)
    finished = finish(learner.head, job.spec, sample, held_out, job.config.exemplars)

    def score(split: str) -> Measures:
        if split == "validation" and len(held_out.examples) == job.split_sizes[split]:
            return finished.validation
        corpus = Corpus(job.folder.corpus(split))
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
    thresholds = [] if finished.thresholds is None else finished.thresholds.tolist()
    classifier = Classifier(
        job.spec,
        Tokeniser(load_tokenizer(job.config.encoder, job.encoder_revision), job.spec.segmenting),
        encoder,
        finished.head,
        precision,
        dict(zip(job.spec.labels, thresholds, strict=False)),
        finished.prototypes,
        training={
            "run_id": job.run_id,
            "config": job.config.model_dump(mode="json"),
            "encoder_revision": job.encoder_revision,
            "data_fingerprint": job.fingerprint,
            "step": step,
            "scores": scores,
        },
        seen={
            split: np.unique(text_keys(Corpus(job.folder.corpus(split)).texts()))
            for split in ("train", "validation")
        },
    )
    save(classifier, job.folder.model)
