"""Ranks a document's clauses for a black box: by occlusion, and by Integrated Gradients."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from protositex import Classifier, Document
from protositex.data.batches import lay_out, pack_tokens
from protositex.data.tokenise import NO_CLAUSE, Example
from protositex.model.encoded import document_logits
from protositex.model.encoder import autocast
from protositex.training.choices import CPU_TOKENS, GPU_TOKENS


def without_each_clause(example: Example) -> list[str]:
    bounds = zip(example.starts, example.ends, strict=True)
    return [example.text[:start] + example.text[end:] for start, end in bounds]


def occlusion(baseline: Classifier, examples: Sequence[Example]) -> np.ndarray:
    """By clause and label. The less of a logit is left without a clause, the higher it ranks."""
    return -_logits(baseline, (text for one in examples for text in without_each_clause(one)))


def occlusion_of_the_rest(baseline: Classifier, examples: Sequence[Example]) -> np.ndarray:
    """By clause and label: the logit of the clause alone."""
    bounds = (
        (one.text, *own) for one in examples for own in zip(one.starts, one.ends, strict=True)
    )
    return _logits(baseline, (text[start:end] for text, start, end in bounds))


def _logits(baseline: Classifier, texts: Iterable[str]) -> np.ndarray:
    passes = baseline.passes((Document(0, text) for text in texts), baseline.cutoffs())
    logits = np.concatenate([document_logits(one.encoded, one.scores) for one in passes])
    # Nothing is left of a document of one clause, which is then its strongest anyway.
    return np.asarray(np.nan_to_num(logits, neginf=0))


def integrated_gradients(
    baseline: Classifier,
    windows: Example,
    clauses: Example,
    columns: list[int],
    reference: int,
    steps: int,
) -> Tensor:
    """`[columns, tokens]`, along the path from a text whose every word is the token `reference`.

    `windows` is the document as the baseline reads it; `clauses` has the same tokens, by clause.
    """
    from captum.attr import IntegratedGradients

    device = baseline.encoder.device
    table = baseline.encoder.transformer.get_input_embeddings()
    ids = torch.tensor(windows.token_ids, device=device)
    is_word = torch.tensor(clauses.token_clauses, device=device) != NO_CLAUSE
    end, start = (
        table.get_parameter("weight").detach()[own].repeat(len(columns), 1, 1)
        for own in (ids, ids.masked_fill(is_word, reference))
    )
    budget = GPU_TOKENS if device.type == "cuda" else CPU_TOKENS
    shares: Tensor = IntegratedGradients(lambda x: _read(baseline, windows, x)).attribute(
        end,
        start,
        target=columns,
        n_steps=steps,
        internal_batch_size=max(budget // len(ids), len(columns)),
    )
    return shares.detach().sum(-1).float().cpu()


def _read(baseline: Classifier, windows: Example, embeddings: Tensor) -> Tensor:
    """The logits of copies of a document, from their `[copies, tokens, size]` word embeddings.

    They are read in one packed row, as in prediction: each token gets an id of its own, in a
    table that stands in for the vocabulary's.
    """
    encoder, device = baseline.encoder, baseline.encoder.device
    weight = encoder.transformer.get_input_embeddings().get_parameter("weight")
    name = next(name for name, own in encoder.named_parameters() if own is weight)
    # The padding token keeps its id, since some encoders count positions by it.
    first = (encoder.transformer.config.pad_token_id or 0) + 1
    table = torch.cat([weight.detach()[:first], embeddings.flatten(0, 1)])
    ids = np.arange(first, len(table)).reshape(embeddings.shape[:2]).tolist()
    copies = [replace(windows, token_ids=own) for own in ids]
    with autocast(device, baseline.precision):
        vectors = torch.func.functional_call(encoder, {name: table}, (pack_tokens(copies, device),))
    logits: Tensor = baseline.head(vectors, lay_out(copies, device)).documents
    return logits
