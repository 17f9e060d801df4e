"""Tiny encoders, toy documents, and ways to run the command."""

import json
import math
import os
import random
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from protositex.data.splits import read_splits
from protositex.places import DiskPlace, Place
from protositex.training.choices import local_hardware
from protositex.training.prepare import Preparer
from protositex.training.run_folder import Consent, claim
from protositex.training.settings import make_config
from protositex_cli.main import main

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored"
COMMAND = [sys.executable, "-m", "protositex_cli"]

# A tiny random encoder needs a high rate to learn in a few steps.
FAST = {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "precision": "fp32"}
# Evaluations, and so checkpoints, come at steps 8, 12, 16 and 20.
BRIEF = {"steps": 20, "warm_up": 0.2}
EXACT = {"precision": "fp32", "dropout": 0.0}

TOPICS = {
    "food": ["soup", "bread", "coffee"],
    "room": ["bed", "shower", "window"],
    "staff": ["waiter", "porter", "manager"],
}
QUALITIES = ["cold", "kind", "slow", "lovely", "awful", "fine", "nice", "loud"]
DEGREES = ["very", "quite", "so", "really", "rather"]
FILLERS = ["we came on monday", "it rained all week", "my sister booked it", "we left early"]
RARE = ["garage", "sauna", "lift", "full", "hot", "broken"]
WORDS = sorted(
    {word for words in (*TOPICS.values(), QUALITIES, DEGREES, RARE) for word in words}
    | set(" ".join([*FILLERS, "the was but a too . ,"]).split())
)
SPECIAL = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>"}


def make_tokenizer():
    vocabulary = {word: index for index, word in enumerate([*SPECIAL.values(), *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **SPECIAL)


def make_encoder(folder, family, **extra):
    tokenizer = make_tokenizer()
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"vocab_size": len(tokenizer), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = AutoConfig.for_model(
        family, intermediate_size=64, max_position_embeddings=66, **sizes, **tokens, **extra
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def make_rows(count, seed, prefix="row", single_label=False):
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        labels = generator.sample(sorted(TOPICS), 1 if single_label else generator.randint(0, 2))
        topics = [*labels, *[None] * generator.randint(1, 3)]
        generator.shuffle(topics)
        text, spans = "", []
        for topic in topics:
            clause = generator.choice(FILLERS)
            if topic:
                words = [generator.choice(own) for own in (TOPICS[topic], DEGREES, QUALITIES)]
                clause = "the {} was {} {}".format(*words)
                spans.append(
                    {"start": len(text), "end": len(text) + len(clause), "labels": [topic]}
                )
            text += clause + generator.choice([", ", ". "])
        row = {"id": f"{prefix}-{number}", "text": text[:-2] + ".", "labels": labels}
        rows.append(row | {"spans": spans} if number % 3 else row)
    return rows


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@contextmanager
def prepared(data, out, **settings):
    config = make_config(settings)
    with claim(out if isinstance(out, Place) else DiskPlace.at(out)) as folder:
        yield Preparer(read_splits(data, config, 0), folder, local_hardware()).begin(
            config, Consent()
        )


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def call(*arguments):
    """Runs the command in this process, and gives its exit code."""
    return main([str(argument) for argument in arguments])


def run_command(*arguments, env=None, cwd=None):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=900,
        env=os.environ | (env or {}),
        cwd=cwd,
    )


def model_weights(run):
    model = Path(run) / "model"
    head = load_file(model / "head.safetensors")
    # Only edits use these. They follow from the weights, and are rounded far more coarsely.
    for name in ("exemplar_vectors", "whitening"):
        head.pop(name, None)
    return load_file(model / "encoder" / "model.safetensors") | head


def largest_difference(first, second):
    assert first.keys() == second.keys()
    if any(first[key].shape != second[key].shape for key in first):
        return math.inf
    gaps = [(first[key].float() - second[key].float()).flatten() for key in first]
    return float(torch.cat(gaps).abs().max())


def roughly(records):
    """For comparing JSON whose numbers were rounded otherwise."""
    return json.loads(
        json.dumps(records), parse_float=lambda text: pytest.approx(float(text), abs=1e-4)
    )


class Interruption(Exception):
    pass


def interrupt_at(step):
    """A report function that stops a run as a crash would, before `step` is checkpointed."""

    def report(event):
        if type(event).__name__ == "Stepped" and event.step == step:
            raise Interruption

    return report


def mlflow_runs(out):
    """A client, and the MLflow runs of the training in the folder `out`."""
    from tracking.store import open_experiment

    client, experiment = open_experiment()
    run_id = json.loads((out / "run.json").read_text())["run_id"]
    return client, client.search_runs([experiment], f"tags.`protositex.run_id` = '{run_id}'")


def keep_first_state(standing, score):
    """In place of `Standing.record`: makes a run finish on a state that it must load again."""
    standing.best_step = standing.best_step or standing.step
