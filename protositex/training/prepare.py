"""Prepares jobs: checks the folder and the encoder, tokenises the data, and plans each run."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from protositex.data.checking import choose_labels
from protositex.data.corpus import Corpus, write_corpus
from protositex.data.documents import Columns
from protositex.data.reading import Source as Data
from protositex.data.splits import Splits, read_splits
from protositex.data.tokenise import Segmenting, Tokeniser
from protositex.data.tokenizer_fit import judge_fit
from protositex.errors import UserError
from protositex.model.pretrained import (
    current_revision,
    load_encoder,
    load_tokenizer,
    position_limit,
)
from protositex.pair.pieces import cut_labels
from protositex.places import DiskPlace, Place
from protositex.training import choices
from protositex.training.config import Config
from protositex.training.job import Hardware, Job, local_source
from protositex.training.objective import check_measurable
from protositex.training.plan import make_plan
from protositex.training.resuming import begin_or_resume, recorded_settings
from protositex.training.run_folder import Consent, RunFolder
from protositex.training.scarce_labels import find_scarce_labels, label_names
from protositex.training.settings import warn_of_idle_settings
from protositex.training.source import Source

# The data's fingerprint covers how it was read. The rest change only rounding and dropout masks.
FREE_ON_RESUME = {
    *Columns.model_fields,
    "accumulation",
    "activation_checkpointing",
    "checkpoint_minutes",
    "max_failures",
    "offload_optimizer",
    "precision",
    "start_from",
    "worker_cpus",
    "worker_gpus",
    "workers",
    "zero_stage",
}
# A checkpoint's tensors have their shapes and meaning from these.
FIXED_ON_RESUME = {
    "alternate",
    "clause_tokens",
    "encoder",
    "encoder_revision",
    "heads",
    "labels",
    "language",
    "prototype_size",
    "prototypes",
    "recipe",
    "source",
    "space",
    "task",
    "window_tokens",
}


def splits_for(
    data: Data, config: Config, source: Source | None, validation: Data | None = None
) -> Splits:
    """A model to start from brings the spelling of its labels, and the rows that it has seen."""
    seen, labels = (source.seen, source.description["spec"]["labels"]) if source else (None, ())
    return read_splits(data, config, config.seed, validation, seen, labels)


@dataclass(frozen=True)
class _Encoder:
    source: Place | str
    revision: str | None
    width: int
    parameters: int
    positions: int
    can_recompute: bool
    tokenizer: PreTrainedTokenizerBase


@dataclass
class Preparer:
    """Makes jobs on one set of data. Those that read it alike share one tokenised copy."""

    splits: Splits
    folder: RunFolder
    hardware: Hardware
    place_of: Callable[[str], Place] = DiskPlace.at
    source: Source | None = None
    _encoders: dict[str, _Encoder] = field(default_factory=dict)
    _corpora: dict[tuple[str, Segmenting], tuple[Place, float]] = field(default_factory=dict)

    def begin(self, config: Config, consent: Consent, space: str | None = None) -> Job:
        """The run to carry on in the folder, or a new one. `space` describes a search."""
        job = self.job(config, run_id="")
        warn_of_idle_settings(job.config)
        settings = {k: v for k, v in _resume_settings(job).items() if k not in FREE_ON_RESUME}
        settings["source"] = self.source and self.source.digest
        # Trials could not be compared if anything changed between them.
        fixed = FIXED_ON_RESUME if space is None else {*settings, "space"}
        run_id = begin_or_resume(self.folder, settings | {"space": space}, fixed, consent)
        return replace(job, run_id=run_id)

    def completed(self, config: Config) -> Config:
        """With folders as absolute paths, and the settings of the model that it starts from."""
        if "encoder" in config.model_fields_set and Path(config.encoder).is_dir():
            config = config.model_copy(update={"encoder": str(DiskPlace.at(config.encoder))})
        return self.source.complete(config, self.splits.train) if self.source else config

    def job(self, config: Config, run_id: str, trial: int | None = None) -> Job:
        splits, folder, config = self.splits, self.folder, self.completed(config)
        labels, multi_label = choose_labels(config.task, splits.train)
        check_measurable(config, splits.validation)
        encoder = self._encoder(config.encoder)
        if config.activation_checkpointing and not encoder.can_recompute:
            raise UserError(f"{config.encoder} cannot recompute activations. Use --accumulation.")
        spec = choices.choose_spec(config, labels, multi_label, encoder.positions, splits.train)
        if spec.pair:
            cut_labels(Tokeniser(encoder.tokenizer, spec.segmenting), spec)
        corpora, mean_tokens = self._tokenised(config.encoder, spec.segmenting, labels)
        scarce = find_scarce_labels(splits.train)
        plan = make_plan(config, len(splits.train), spec.has_prototypes)
        has_spans = any(document.spans for document in splits.train)
        as_evaluated = trial is not None or bool(config.floor)
        return Job(
            config=config,
            spec=spec,
            plan=plan,
            setup=choices.choose_setup(config, self.hardware, plan.batch_size * mean_tokens),
            samples=choices.choose_samples(splits, spec, plan, set(scarce), as_evaluated),
            folder=folder,
            corpora=corpora,
            encoder=self._copy_of_source or encoder.source,
            run_id=run_id,
            fingerprint=self._fingerprint,
            encoder_revision=encoder.revision,
            encoder_parameters=encoder.parameters,
            learning_rate=choices.choose_learning_rate(config, spec, encoder.width),
            head_learning_rate=choices.choose_head_rate(config, spec),
            theme_weight=choices.choose_theme_weight(config, spec),
            level_weights=choices.choose_level_weights(config, spec, has_spans),
            label_weights=choices.choose_label_weights(config, spec, splits.train),
            scarce_labels=scarce,
            has_spans=has_spans,
            split_sizes={split: len(documents) for split, documents in vars(splits).items()},
            trial=trial,
        )

    @cached_property
    def _fingerprint(self) -> str:
        return self.splits.fingerprint()

    @cached_property
    def _copy_of_source(self) -> Place | None:
        """One that the workers can reach, and that nobody replaces during the run."""
        if self.source is None:
            return None
        with (place := self.folder.scratch / "source").writing() as path:
            shutil.copytree(self.source.path, path, copy_function=shutil.copyfile)
        return place

    def _encoder(self, name: str) -> _Encoder:
        """Loading it here fails before any worker starts, and downloads it once for a node."""
        if name not in self._encoders:
            source: Place | str = name
            revision = None
            if self.source:
                source = DiskPlace(self.source.path / "encoder")
            elif "://" in name or Path(name).is_dir():
                source = self.place_of(name)
            else:
                # A run keeps the revision that it began with, whatever has been published since.
                earlier = recorded_settings(self.folder)
                revision = earlier["encoder_revision"] if earlier.get("encoder") == name else None
                revision = revision or current_revision(name)
            encoder = load_encoder(local_source(source), revision)
            self._encoders[name] = _Encoder(
                source,
                revision,
                encoder.size,
                sum(parameter.numel() for parameter in encoder.parameters()),
                position_limit(encoder),
                encoder.transformer.supports_gradient_checkpointing,
                load_tokenizer(local_source(source), revision),
            )
            judge_fit(self._encoders[name].tokenizer, self.splits.train)
        return self._encoders[name]

    def _tokenised(
        self, name: str, segmenting: Segmenting, labels: list[str]
    ) -> tuple[Place, float]:
        """Where the splits are, and the mean number of tokens in a training document."""
        if (name, segmenting) not in self._corpora:
            tokeniser = Tokeniser(self._encoder(name).tokenizer, segmenting)
            place = self.folder.scratch / f"corpora-{len(self._corpora)}"
            with place.writing() as path:
                path.mkdir()
                for split, documents in {
                    **vars(self.splits),
                    "labels": label_names(labels),
                }.items():
                    write_corpus(path / f"{split}.arrow", documents, tokeniser)
                mean_tokens = float(Corpus(path / "train.arrow").token_counts.mean())
            self._corpora[name, segmenting] = place, mean_tokens
        return self._corpora[name, segmenting]


def _resume_settings(job: Job) -> dict[str, Any]:
    return job.config.model_dump(mode="json") | {
        "data": job.fingerprint,
        "labels": job.spec.labels,
        "task": "multi-label" if job.spec.multi_label else "single-label",
        "encoder_revision": job.encoder_revision,
    }
