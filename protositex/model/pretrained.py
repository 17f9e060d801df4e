"""Loads encoders and tokenizers, by hub name or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import cached_file, extract_commit_hash

from protositex.errors import UserError
from protositex.model.encoder import ClauseEncoder

LONGEST_WINDOW = 512


def current_revision(source: str) -> str | None:
    """The commit that a hub name points to now, so that all workers load the same files."""
    if Path(source).is_dir():
        return None
    with _loading(source):
        return extract_commit_hash(cached_file(source, "config.json"), None)


def load_encoder(
    source: str | Path,
    revision: str | None = None,
    dropout: float | None = None,
    only_safetensors: bool = False,
) -> ClauseEncoder:
    with _loading(source):
        config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
        for name, value in config.to_dict().items():
            if dropout is not None and "dropout" in name and isinstance(value, float):
                setattr(config, name, dropout)
        # Of an encoder-decoder such as T5, only the encoder is wanted.
        loader = AutoModelForTextEncoding if hasattr(config, "num_decoder_layers") else AutoModel
        transformer: PreTrainedModel = loader.from_pretrained(
            source,
            config=config,
            revision=revision,
            dtype=torch.float32,
            trust_remote_code=False,
            use_safetensors=only_safetensors or None,
        )
    if transformer.config.is_encoder_decoder:
        raise UserError(f"{source} is an encoder-decoder. Name a text encoder with --encoder.")
    if hasattr(transformer, "pooler"):
        transformer.pooler = None  # type: ignore[assignment]
    return ClauseEncoder(transformer)


def load_tokenizer(source: str | Path, revision: str | None = None) -> PreTrainedTokenizerBase:
    with _loading(source):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=False
        )
    # Without its files, a tokenizer still loads, and reads every word as unknown.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise UserError(f"{source} has no tokenizer files. Save the tokenizer beside the weights.")
    return tokenizer


def save_encoder(encoder: ClauseEncoder, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    with _quietly():
        encoder.transformer.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def position_limit(encoder: ClauseEncoder) -> int:
    """The most tokens that the encoder can read at once."""
    positions = getattr(encoder.transformer.config, "max_position_embeddings", -1)
    return int(positions) - encoder.first_position if positions > 0 else LONGEST_WINDOW


@contextmanager
def _loading(source: str | Path) -> Iterator[None]:
    try:
        with _quietly():
            yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"cannot load the encoder {str(source)!r}: {cause}\nAn encoder is the name of a "
            "Hugging Face model, or a folder with its weights and its tokenizer."
        ) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides the report of unused pretraining weights, and the bars of local reads and writes."""
    verbosity = transformers_logging.get_verbosity()
    hook = transformers_logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True})
    )
    transformers_logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        transformers_logging.set_tqdm_hook(hook)
