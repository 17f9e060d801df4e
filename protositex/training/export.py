"""Turns a learner's state into a model folder, with the scores that `evaluate` will give."""

from collections.abc import Mapping, Sequence

import numpy as np

from protositex.classifier import Classifier
from protositex.data.corpus import Corpus, Documents
from protositex.data.seen import text_keys
from protositex.description import DESCRIPTION
from protositex.editing.carrying import carry_edits
from protositex.evaluation.accuracy import Measures
from protositex.evaluation.evaluate import evaluate
from protositex.folder import load, save
from protositex.model.encoded import Encoded
from protositex.model.encoder import prediction_precision
from protositex.pair.learner import PairLearner
from protositex.reports.run import write_run_report
from protositex.training.events import Notice, Report
from protositex.training.finishing import finish, measure_logits
from protositex.training.judging import classifier_of, measure_evidence, whole_encoder
from protositex.training.learner import Learner
from protositex.training.objective import needs_evidence
from protositex.training.passes import encode_together

DOCUMENTS_AT_ONCE = 2048


def write_model(
    learner: Learner, step: int, history: Sequence[Mapping[str, float]], report: Report
) -> None:
    """Every worker calls this and encodes its share; the leader saves the model."""
    job, team, corpora = learner.job, learner.team, learner.corpora
    sample = learner.encode(learner.corpus, job.samples.final) if job.samples.final else None
    # Thresholds and scores come from the encoder as it will be loaded: whole, and as precise.
    encoder = whole_encoder(learner)
    precision = prediction_precision(learner.device)

    def read(corpus: Corpus, indices: Sequence[int]) -> Encoded:
        if isinstance(learner, PairLearner):
            return learner.read(encoder, precision, corpus, indices)
        return encode_together(team, encoder, precision, corpus, indices)

    held_out = read(corpora["validation"], job.samples.validation)
    finished = finish(
        learner.head,
        job.spec,
        sample,
        held_out,
        job.config.exemplars,
        learner.removed,
        job.config.balance,
    )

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
    classifier.training = {
        "run_id": job.run_id,
        "config": job.config.model_dump(mode="json"),
        "encoder_revision": job.encoder_revision,
        "data_fingerprint": job.fingerprint,
        "trial": job.trial,
        "step": step,
        "scores": scores,
    }
    classifier.seen = {
        split: np.unique(text_keys(corpora[split].texts())) for split in ("train", "validation")
    }
    if learner.source:
        classifier = _succeed(
            load(learner.source, str(learner.device)), classifier, learner, report
        )
    if needs_evidence(job.config):
        measured = measure_evidence(learner, classifier, job.samples.final)
        validation = classifier.training["scores"]["validation"]
        validation.update(evidence=measured["evidence"], prototypes=measured["prototypes"])
    # The model comes last, since it marks the run as finished; and it comes whatever happens.
    try:
        if job.writes_report:
            _write_report(learner, classifier, history)
    finally:
        with job.folder.model.writing(last=DESCRIPTION) as path:
            save(classifier, path)


def _succeed(source: Classifier, fresh: Classifier, learner: Learner, report: Report) -> Classifier:
    """Gives the new model the edits of the one that it started from, and what that had seen."""
    fresh.seen = {split: np.union1d(own, source.seen[split]) for split, own in fresh.seen.items()}
    validation = learner.corpora["validation"].documents(learner.job.samples.validation)
    carried, problems = carry_edits(source, fresh, validation)
    for problem in problems:
        report(Notice(problem, warning=True))
    if carried is not fresh:
        report(Notice("Carried the edits over. The final scores are those of the edited model."))
        scores = {}
        for split in fresh.training["scores"]:
            documents = learner.corpora[split].documents(range(len(learner.corpora[split])))
            scores[split] = evaluate(carried, documents, carried.cutoffs(), evidence=False)
        carried.training = {**fresh.training, "scores": scores}
    return carried


def _write_report(
    learner: Learner, classifier: Classifier, history: Sequence[Mapping[str, float]]
) -> None:
    train, validation = (Documents(learner.corpora[split]) for split in ("train", "validation"))
    with learner.job.folder.report.writing() as path:
        write_run_report(classifier, train, validation, history, path)
