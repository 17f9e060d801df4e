"""Loads encoders and tokenizers, by hub name or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from unittest.mock import patch

import torch
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
)
from transformers.utils import logging as transformers_logging
from transformers.utils.hub import cached_file, extract_commit_hash

from protositex.environment import remote_code_is_trusted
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
    kind: type[ClauseEncoder] = ClauseEncoder,
) -> ClauseEncoder:
    with _loading(source):
        config = _load_config(source, revision)
        for name, value in config.to_dict().items():
            if dropout is not None and "dropout" in name and isinstance(value, float):
                setattr(config, name, dropout)
        # Of an encoder-decoder such as T5, only the encoder is wanted.
        loader = AutoModelForTextEncoding if hasattr(config, "num_decoder_layers") else AutoModel
        transformer, loaded = loader.from_pretrained(
            source,
            config=config,
            revision=revision,
            dtype=torch.float32,
            trust_remote_code=remote_code_is_trusted(),
            use_safetensors=only_safetensors or None,
            output_loading_info=True,
            # By default, Transformers would fetch GPU kernels from the hub, and run them.
            use_kernels=False,
        )
    if transformer.config.is_encoder_decoder:
        raise UserError(f"{source} is an encoder-decoder. Name a text encoder with --encoder.")
    # Transformers fills what is missing with random numbers.
    if missing := sorted(name for name in loaded["missing_keys"] if "pooler." not in name):
        raise UserError(
            f"{source} has no weights for {missing[0]}. Copy it again, whole; or, if it needs "
            "code of its own that you trust, pass --trust-remote-code."
        )
    if hasattr(transformer, "pooler"):
        transformer.pooler = None
    return kind(transformer)


def _load_config(source: str | Path, revision: str | None) -> PreTrainedConfig:
    trusted = remote_code_is_trusted()
    config: PreTrainedConfig = AutoConfig.from_pretrained(
        source, revision=revision, trust_remote_code=trusted
    )
    # A config can name a kernel on the hub, which is code too.
    config._attn_implementation = config._experts_implementation = None
    if not trusted and hasattr(config, "auto_map"):
        # Transformers would put a class of its own in that code's place, and score otherwise.
        if any(Path(source).glob("*.py")):
            raise _needs_trust(source)
        del config.auto_map
    return config


def _needs_trust(source: str | Path) -> UserError:
    return UserError(
        f"the encoder {source} comes with code of its own, which has not been run. If you trust "
        "it, pass --trust-remote-code (in Python, trust_remote_code=True)."
    )


def load_tokenizer(source: str | Path, revision: str | None = None) -> PreTrainedTokenizerBase:
    with _loading(source):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            source, revision=revision, trust_remote_code=remote_code_is_trusted()
        )
    # Without its files, a tokenizer still loads, and reads every word as unknown.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise UserError(f"{source} has no tokenizer files. Save the tokenizer beside the weights.")
    return tokenizer


def save_encoder(encoder: ClauseEncoder, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    # No encoder is wrapped. To find that out, Accelerate would import DeepSpeed, which takes
    # seconds and prints to standard output.
    with _quietly(), patch("transformers.modeling_utils.unwrap_model", lambda model: model):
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
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        if "trust_remote_code" in str(error):
            raise _needs_trust(source) from error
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
