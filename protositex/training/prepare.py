"""Prepares a job: checks the folder and the encoder, tokenises the data, and plans the run."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from protositex.data.corpus import Corpus, write_corpus
from protositex.data.documents import Columns
from protositex.data.splits import Splits
from protositex.data.tokenise import Tokeniser
from protositex.errors import UserError
from protositex.model.pretrained import (
    current_revision,
    load_encoder,
    load_tokenizer,
    position_limit,
)
from protositex.training import choices
from protositex.training.config import Config
from protositex.training.job import Hardware, Job, Setup
from protositex.training.plan import make_plan
from protositex.training.run_folder import Consent, RunFolder, begin_or_resume, recorded_settings
from protositex.training.scarce_labels import find_scarce_labels, label_names
from protositex.training.trust import signing_key

# The data's fingerprint covers how it was read, and the rest change no result.
FREE_ON_RESUME = {
    *Columns.model_fields,
    "accumulation",
    "activation_checkpointing",
    "checkpoint_minutes",
    "max_failures",
}
# A checkpoint's tensors have their shapes and meaning from these.
FIXED_ON_RESUME = {
    "clause_tokens",
    "encoder",
    "encoder_revision",
    "heads",
    "labels",
    "language",
    "offload_optimizer",
    "precision",
    "prototype_size",
    "prototypes",
    "recipe",
    "task",
    "window_tokens",
    "workers",
    "zero_stage",
}


def prepare(
    config: Config, splits: Splits, folder: RunFolder, hardware: Hardware, consent: Consent
) -> Job:
    labels, multi_label = choices.choose_labels(config, splits.train)
    if Path(config.encoder).is_dir():
        # Workers run in another directory.
        config = config.model_copy(update={"encoder": str(Path(config.encoder).resolve())})
    # A run keeps the revision that it began with, whatever has been published since.
    earlier = recorded_settings(folder)
    revision = earlier.get("encoder_revision") if earlier.get("encoder") == config.encoder else None
    revision = revision or current_revision(config.encoder)
    # Loading it here downloads it once for all workers, and fails before any of them starts.
    encoder = load_encoder(config.encoder, revision)
    if config.activation_checkpointing and not encoder.transformer.supports_gradient_checkpointing:
        raise UserError(f"{config.encoder} cannot recompute activations. Use --accumulation.")
    spec = choices.choose_spec(config, labels, multi_label, position_limit(encoder))

    tokeniser = Tokeniser(load_tokenizer(config.encoder, revision), spec.segmenting)
    for split, documents in vars(splits).items():
        write_corpus(folder.corpus(split), documents, tokeniser)
    write_corpus(folder.corpus("labels"), label_names(labels), tokeniser)
    scarce_labels = find_scarce_labels(splits.train)
    plan = make_plan(config, len(splits.train), spec.has_prototypes)
    mean_tokens = Corpus(folder.corpus("train")).token_counts.mean()
    setup = choices.choose_setup(config, hardware, plan.batch_size * mean_tokens)

    fingerprint = splits.fingerprint()
    settings = _resume_settings(config, setup) | {
        "data": fingerprint,
        "labels": labels,
        "task": "multi-label" if multi_label else "single-label",
        "encoder_revision": revision,
    }
    return Job(
        config=config,
        spec=spec,
        plan=plan,
        setup=setup,
        samples=choices.choose_samples(splits, spec, plan, set(scarce_labels)),
        folder=folder,
        run_id=begin_or_resume(folder, settings, FIXED_ON_RESUME, consent),
        fingerprint=fingerprint,
        encoder_revision=revision,
        encoder_parameters=sum(parameter.numel() for parameter in encoder.parameters()),
        learning_rate=choices.choose_learning_rate(config, encoder.size),
        level_weights=choices.choose_level_weights(config, splits.train),
        scarce_labels=scarce_labels,
        split_sizes={split: len(documents) for split, documents in vars(splits).items()},
        trust_checkpoint=consent.trust_checkpoint,
        # The plain engine's checkpoints hold no pickles, so they need no secret.
        signing_key=b"" if setup.zero_stage is None else signing_key(),
    )


def _resume_settings(config: Config, setup: Setup) -> dict[str, Any]:
    settings = config.model_dump(mode="json")
    settings |= {key: value for key, value in asdict(setup).items() if key in settings}
    return {key: value for key, value in settings.items() if key not in FREE_ON_RESUME}
