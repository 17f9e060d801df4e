"""Encoders with random weights, and generated documents, so that timing needs no download."""

import math
import random
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import (
    PreTrainedTokenizerBase,
    PreTrainedTokenizerFast,
    RobertaConfig,
    RobertaModel,
)

from protositex import Document
from protositex.data.documents import Span

# Layers, width, heads and vocabulary.
SHAPES = {
    "roberta-large": (24, 1024, 16, 50_265),
    "minilm": (6, 384, 12, 30_522),
    "tiny": (2, 32, 2, 4000),
}
LABELS = [f"label-{number}" for number in range(8)]
WORDS = 2000
# No peer has to cut a document short.
MOST_TOKENS = 480


@dataclass(frozen=True)
class Genre:
    """Lengths in tokens are log-normal."""

    mean: int
    sigma: float
    multi_label: bool


GENRES = {"reviews": Genre(150, 0.7, multi_label=True), "tweets": Genre(24, 0.4, multi_label=False)}


def write_random_encoder(folder: Path, shape: str) -> None:
    layers, width, heads, vocabulary = SHAPES[shape]
    config = RobertaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        vocab_size=vocabulary,
        max_position_embeddings=514,
        type_vocab_size=1,
    )
    torch.manual_seed(0)
    RobertaModel(config).save_pretrained(folder)
    _byte_pair_tokenizer(vocabulary).save_pretrained(folder)


def _byte_pair_tokenizer(size: int) -> PreTrainedTokenizerFast:
    """Of RoBERTa's kind, so that it costs as much, for words of made-up syllables."""
    generator = random.Random(0)
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    words = ["".join(generator.choices(syllables, k=generator.randint(1, 3))) for _ in range(4000)]
    special = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(special.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([*words, *map(str.capitalize, words)], trainer)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=512, **special)


def generate(tokenizer: PreTrainedTokenizerBase, genre: Genre, count: int) -> list[Document]:
    """Clauses of 4 to 12 words, two to a sentence on average, in words of one token each."""
    words = _whole_words(tokenizer)
    frequencies = list(accumulate(1 / rank for rank in range(10, len(words) + 10)))
    generator = random.Random(0)
    documents = []
    for number in range(count):
        length = generator.lognormvariate(math.log(genre.mean) - genre.sigma**2 / 2, genre.sigma)
        left = max(min(round(length), MOST_TOKENS) - 2, 2)
        labels = generator.sample(LABELS, generator.randint(1, 3) if genre.multi_label else 1)
        text = ""
        spans: list[Span] = []
        while left > 1:
            size = min(generator.randint(4, 12), left - 1)
            left -= size + 1
            clause = " ".join(generator.choices(words, cum_weights=frequencies, k=size))
            if genre.multi_label and len(spans) < len(labels):
                spans.append(Span(len(text), len(text) + len(clause), (labels[len(spans)],)))
            text += clause if text.endswith(", ") else clause.capitalize()
            text += generator.choice([", ", ". "])
        documents.append(Document(number, text[:-2] + ".", tuple(sorted(labels)), tuple(spans)))
    return documents


def _whole_words(tokenizer: PreTrainedTokenizerBase) -> list[str]:
    vocabulary = tokenizer.get_vocab()
    pieces = (piece.lstrip("Ġ▁") for piece in sorted(vocabulary, key=vocabulary.__getitem__))
    words = [one for one in dict.fromkeys(pieces) if one.isascii() and one.isalpha()]
    words = [word for word in words if word.islower() and len(word) > 2][: 5 * WORDS]
    both_cases = [f" {word} {word.capitalize()}" for word in words]
    encoded = tokenizer(both_cases, add_special_tokens=False)["input_ids"]
    return [word for word, ids in zip(words, encoded, strict=True) if len(ids) == 2][:WORDS]
