"""The finished model that a run starts from, and the settings that the run takes from it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from protositex.data.documents import Document
from protositex.data.spelling import count_labels
from protositex.description import SEEN, damaged, find_model, read_description
from protositex.errors import UserError
from protositex.training.config import Config
from protositex.training.settings import make_config

# These give the source's weights their meaning. How long and how fast to train is chosen anew.
OF_THE_RECIPE = (
    *("recipe", "prototypes", "prototype_size", "exemplars", "heads", "similarity"),
    *("initialiser", "mask_attention", "softmax_labels", "sum_and_clamp", "clamp_targets"),
)
OF_THE_TEXT = ("encoder", "language", "clause_tokens", "window_tokens")


@dataclass(frozen=True)
class Source:
    path: Path
    description: dict[str, Any]
    digest: str
    seen: dict[str, np.ndarray]

    def complete(self, config: Config, train: Sequence[Document]) -> Config:
        """Fills in the source's settings where `config` names none."""
        given, theirs = (
            config.model_dump(exclude_unset=True),
            self.description["training"]["config"],
        )
        if given.get("encoder", theirs["encoder"]) != theirs["encoder"]:
            raise UserError("--from brings its own encoder. Leave --encoder out.")
        same_recipe = given.get("recipe", theirs["recipe"]) == theirs["recipe"]
        keys = (*OF_THE_TEXT, *(OF_THE_RECIPE if same_recipe else ()))
        # A model is older than some settings.
        taken = {key: theirs[key] for key in keys if key in theirs}
        if same_recipe:
            # The source's was chosen from its data, and the new data might choose otherwise.
            taken["context"] = self.description["spec"]["segmenting"]["context"]
        if same_recipe and (pair := self.description["spec"].get("pair")):
            # From the model and not its run, since both may have been changed after training.
            taken |= {key: pair[key] for key in ("shortlist", "similarity_share")}
            wordings = dict(zip(self.description["spec"]["labels"], pair["wordings"], strict=True))
            kept = {label: wordings[label] for label in count_labels(train) if label in wordings}
            described = config.descriptions or {}
            given["descriptions"] = kept | {
                label: words or kept.get(label, "") for label, words in described.items()
            }
        if self.description["spec"]["multi_label"]:
            taken["task"] = "multi-label"
        return make_config(taken | given)


def open_source(path: Path) -> Source:
    folder = find_model(path)
    description, digest = read_description(folder), hashlib.sha256()
    for file in sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")]):
        digest.update(file.read_bytes())
    try:
        return Source(folder, description, digest.hexdigest(), load_file(folder / SEEN))
    except (OSError, SafetensorError) as error:
        raise damaged(folder, error) from error
