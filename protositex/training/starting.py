"""The two moments at which a head is set and not trained: its start, and its seeding."""

from torch import Tensor

from protositex.editing.inheriting import inherit_head
from protositex.folder import load
from protositex.model.attention_head import AttentionHead
from protositex.model.nearest_head import NearestHead
from protositex.model.prototype_head import PrototypeHead
from protositex.training.aiming import aim_by_regression, name_directions
from protositex.training.learner import Learner
from protositex.training.passes import encode_together
from protositex.training.rescaling import refit_gain_and_offset
from protositex.training.scarce_labels import aim_prototypes
from protositex.training.seeding import Themes, seed_by_theme, seed_shared


def initialise_head(learner: Learner) -> None:
    """Fits the head to what the encoder, as yet untrained, makes of the data."""
    head, job, corpus = learner.head, learner.job, learner.corpus
    if isinstance(head, PrototypeHead):
        head.standardise_on(learner.encode(corpus, job.samples.statistics).vectors)
    labels = new = job.spec.labels
    if learner.source:
        new = inherit_head(head, job.spec, load(learner.source, "cpu"))
    if not isinstance(head, NearestHead):
        return
    if learner.source and job.spec.nearest:
        # Each run raises the gains, and week after week the scores would grow ever more certain.
        head.soften(job.spec.nearest.initial_gain)
    named = name_directions(head, learner.encode(learner.corpora["labels"], range(len(labels))))
    if new:
        # A start matters most where only it says which clause carries a label.
        blind = job.spec.multi_label and not job.has_spans
        sample = learner.encode(corpus, job.samples.large if blind else job.samples.small)
        aim_by_regression(head, sample, named, labels, new)
    if scarce := [one for one in job.scarce_labels if one in new]:
        aim_prototypes(head, learner.encode(corpus, job.samples.scarce), named, labels, scarce)


def seed_prototypes(learner: Learner) -> None:
    head, job, corpus = learner.head, learner.job, learner.corpus
    if not isinstance(head, PrototypeHead) or head.seeded:
        return
    indices = job.samples.large
    sample = learner.encode(corpus, indices)
    if isinstance(head, NearestHead):
        encoder = learner.pretrained_encoder()
        original = encode_together(learner.team, encoder, job.setup.precision, corpus, indices)

    def seed() -> tuple[dict[str, Tensor], Themes]:
        themes = Themes()
        if isinstance(head, NearestHead):
            earlier, labels = sample.logits(head), job.spec.labels
            themes = seed_by_theme(head, sample, original.vectors, indices, labels, job.config.seed)
            refit_gain_and_offset(head, sample, earlier, labels)
        elif isinstance(head, AttentionHead):
            seed_shared(head, sample, job.config.seed)
        head.seeded.fill_(True)
        return {
            name: value.to("cpu", copy=True) for name, value in head.state_dict().items()
        }, themes

    state, learner.themes = learner.team.from_leader(seed)
    head.load_state_dict(state)
