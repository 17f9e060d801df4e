"""Saves and loads a model folder: safetensors and JSON only, so loading runs no code from it."""

import os
import shutil
from dataclasses import asdict
from pathlib import Path

import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors import numpy as arrays
from safetensors.torch import load_file, save_file

from protositex.classifier import Classifier
from protositex.data.tokenise import Tokeniser
from protositex.description import (
    DESCRIPTION,
    EDITS,
    FORMAT_VERSION,
    HEAD,
    PROTOTYPES,
    SEEN,
    check_replaceable,
    damaged,
    find_model,
    read_description,
    read_edit_record,
    read_prototypes,
)
from protositex.editing.record import EditRecord
from protositex.environment import trusting_remote_code
from protositex.errors import UserError
from protositex.model.encoder import ClauseEncoder, Precision, default_device, prediction_precision
from protositex.model.pretrained import load_encoder, load_tokenizer, save_encoder
from protositex.model.spec import ModelSpec, build_head
from protositex.pair.classifier import PairClassifier
from protositex.pair.encoder import PairEncoder
from protositex.storage import whole_folder, write_json


def save(classifier: Classifier, path: str | os.PathLike[str]) -> None:
    """Writes the model as a folder, replacing only a model or an empty folder."""
    path = Path(path).resolve()
    check_replaceable(path)
    with whole_folder(path) as folder:
        save_encoder(classifier.encoder, classifier.tokeniser.tokenizer, folder / "encoder")
        save_file(classifier.head.state_dict(), folder / HEAD)
        arrays.save_file(classifier.seen, folder / SEEN)
        write_json(folder / PROTOTYPES, [asdict(one) for one in classifier.prototypes])
        if classifier.edits.history:
            record = TypeAdapter(EditRecord).dump_python(classifier.edits, mode="json")
            write_json(folder / EDITS, record)
        description = {
            "format_version": FORMAT_VERSION,
            "spec": asdict(classifier.spec),
            "thresholds": classifier.thresholds,
            "training": classifier.training,
        }
        write_json(folder / DESCRIPTION, description)
        # safetensors makes its files private whatever the umask, so nobody else could serve them.
        for weights in folder.rglob("*.safetensors"):
            shutil.copymode(folder / DESCRIPTION, weights)


def load(
    path: str | os.PathLike[str],
    device: str | None = None,
    precision: Precision | None = None,
    trust_remote_code: bool = False,
) -> Classifier:
    """Opens a model folder, or the `--out` folder that holds one. Uses a GPU if there is one."""
    folder = find_model(Path(path))
    description = read_description(folder)
    where = _parse_device(device)
    prototypes = read_prototypes(folder)
    try:
        spec = TypeAdapter(ModelSpec).validate_python(description["spec"])
    except (KeyError, ValueError) as error:
        raise damaged(folder, error) from error
    with trusting_remote_code(trust_remote_code):
        kind = PairEncoder if spec.pair else ClauseEncoder
        encoder = load_encoder(folder / "encoder", only_safetensors=True, kind=kind).to(where)
        tokenizer = load_tokenizer(folder / "encoder")
    try:
        with torch.random.fork_rng(devices=[]):
            head = build_head(spec, encoder.size)
        head.load_state_dict(load_file(folder / HEAD))
        seen = arrays.load_file(folder / SEEN)
        thresholds = {
            label: description["thresholds"][label] for label in spec.labels if spec.multi_label
        }
    except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise damaged(folder, error) from error
    return (PairClassifier if spec.pair else Classifier)(
        spec,
        Tokeniser(tokenizer, spec.segmenting),
        encoder.eval(),
        head.to(where).eval(),
        precision or prediction_precision(where),
        thresholds,
        prototypes,
        description["training"],
        seen,
        read_edit_record(folder),
    )


def _parse_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name) if name else default_device()
        torch.zeros(1, device=device)
    except RuntimeError, AssertionError:
        raise UserError(f"cannot use the device {name!r}. Name `cpu` or a visible GPU.") from None
    return device
