"""Trains in the calling process, with no cluster and no tracker."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from protositex.classifier import Classifier
from protositex.data.reading import Source
from protositex.environment import trusting_remote_code
from protositex.errors import UserError
from protositex.folder import load
from protositex.places import DiskPlace
from protositex.training.choices import describe, local_hardware
from protositex.training.events import Event, Notice, Report
from protositex.training.loop import fit
from protositex.training.prepare import Preparer, splits_for
from protositex.training.run_folder import Consent, claim
from protositex.training.settings import make_config
from protositex.training.source import open_source

logger = logging.getLogger(__name__)


def log_notices(event: Event) -> None:
    if isinstance(event, Notice):
        logger.log(logging.WARNING if event.warning else logging.INFO, event.text)


def train(
    data: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    validation: Source | None = None,
    config: str | os.PathLike[str] | None = None,
    report: Report = log_notices,
    overwrite: bool = False,
    resume_changed: bool = False,
    write_report: bool = True,
    trust_remote_code: bool = False,
    **settings: Any,
) -> Classifier:
    """Trains a classifier on a file, a folder of splits, or documents in memory.

    With `out`, checkpoints and the model are kept there, and the same call resumes. `config` is
    a YAML file, and `settings` are config keys that override it. `write_report=False` leaves
    `report.html` out of `out`.
    """
    chosen = make_config(settings, Path(config) if config else None)
    if (chosen.workers or 1) > 1 or chosen.zero_stage is not None or chosen.offload_optimizer:
        raise UserError("workers and DeepSpeed need Ray. Use the command `protositex train`.")
    if "://" in f"{out}{chosen.encoder}{chosen.start_from}":
        raise UserError(
            "a URI as `out`, `encoder` or `start_from` needs the command `protositex train`."
        )
    source = open_source(Path(chosen.start_from)) if chosen.start_from else None
    splits = splits_for(data, chosen, source, validation)
    hardware = local_hardware()
    with ExitStack() as stack:
        stack.enter_context(trusting_remote_code(trust_remote_code))
        root = DiskPlace.at(out or stack.enter_context(TemporaryDirectory()))
        folder = stack.enter_context(claim(root))
        # The loop seeds PyTorch at every step; the caller gets their own random state back.
        stack.enter_context(torch.random.fork_rng(devices=range(hardware.gpus)))
        one_device = replace(hardware, gpus=min(hardware.gpus, 1))
        job = Preparer(splits, folder, one_device, source=source).begin(
            chosen, Consent(overwrite, resume_changed)
        )
        job = replace(job, writes_report=write_report and out is not None)
        if not folder.holds_model_of(job.run_id):
            for sentence in describe(job):
                report(Notice(sentence))
            fit(job, report)
        return load(root.path / folder.model.name)
