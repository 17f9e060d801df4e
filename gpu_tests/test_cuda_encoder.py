"""Each fast path of the encoder on a GPU, against the plain one."""

import pytest
import torch
from support import make_encoder, make_rows, make_tokenizer
from test_encoder import UNPACKABLE, padded_clause_vectors
from transformers import AutoModel

from protositex import read_documents
from protositex.data.batches import pack_tokens
from protositex.data.tokenise import Segmenting, Tokeniser
from protositex.model import encoder as encoder_module
from protositex.model.attention import SHORT_VARIABLE
from protositex.model.encoder import PACKABLE, autocast, encode
from protositex.model.layers import usual_parts
from protositex.model.pretrained import load_encoder
from protositex.training import graphed_engine
from protositex.training.engine import Engine
from protositex.training.graphed_engine import GraphedEngine
from protositex.training.optimizers import adamw, set_rate

GPU = torch.device("cuda", 0)
# Large weights make attention sharp, so that a leak between contexts would show.
SHARP = {"initializer_range": 0.2}


@pytest.fixture(autouse=True, params=["0", "1"])
def short_attention(request, monkeypatch):
    monkeypatch.setenv(SHORT_VARIABLE, request.param)


def make_examples(count, seed=0):
    tokeniser = Tokeniser(make_tokenizer(), Segmenting("en", "sentence", 64, 64))
    return tokeniser(read_documents(make_rows(count, seed)))


def relative_error(found, expected):
    found, expected = (
        torch.cat([one.detach().flatten().float().cpu() for one in own])
        for own in (found, expected)
    )
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
@pytest.mark.parametrize("family", [*sorted(PACKABLE), "mpnet", "modernbert"])
def test_outputs_and_gradients_match_the_cpus_padded_pass(tmp_path, family, precision, tolerance):
    folder = make_encoder(tmp_path, family, **SHARP, **UNPACKABLE.get(family, {}))
    ours, examples = load_encoder(folder).to(GPU).eval(), make_examples(12)
    theirs = AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
    assert ours.flashes(torch.bfloat16) == (family in PACKABLE)
    with autocast(GPU, precision):
        found = ours(pack_tokens(examples, GPU))
    expected = padded_clause_vectors(theirs, examples)
    assert relative_error([found], [expected]) < tolerance
    assert relative_error([encode(ours, examples, precision)], [expected]) < tolerance

    direction = torch.randn(found.shape)
    found.backward(direction.to(GPU))
    expected.backward(direction)
    gradients = {}
    for name, parameter in ours.transformer.named_parameters():
        gradients |= usual_parts(ours.transformer, name, parameter.grad)
    plain = [theirs.get_parameter(name).grad for name in gradients]
    assert relative_error(gradients.values(), plain) < 2 * tolerance


def test_reading_in_parts_changes_no_vector_and_never_waits(encoder, monkeypatch):
    ours, examples = load_encoder(encoder).to(GPU), make_examples(30)
    whole = encode(ours, examples, "bf16")
    monkeypatch.setattr(encoder_module, "inference_tokens", lambda device: 100)
    torch.cuda.set_sync_debug_mode("error")
    try:
        in_parts = encode(ours, examples, "bf16")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert relative_error([in_parts], [whole]) < 0.01


def start(folder, graphed, compiled=False, dropout=0.0):
    encoder = load_encoder(folder, dropout=dropout).to(GPU).train()
    encoder.compiled = compiled
    optimizer = adamw(encoder.parameters(), 0.0, 1e-8)
    set_rate(optimizer, 0.0)
    return GraphedEngine(encoder, optimizer) if graphed else Engine(encoder, optimizer, "bf16")


def step(engine, examples):
    """The vectors, and their gradient in the weights, as the optimizer received it."""
    engine.optimizer.state.clear()
    vectors = engine.forward(pack_tokens(examples, GPU))
    engine.backward(vectors, torch.arange(vectors.numel(), device=GPU).view_as(vectors).sin(), True)
    return [vectors], [engine.whole(one, "exp_avg") for one in engine.encoder.parameters()]


@pytest.mark.parametrize(("graphed", "compiled"), [(True, False), (False, True), (True, True)])
def test_graphs_and_compiled_layers_take_the_plain_steps(tmp_path, monkeypatch, graphed, compiled):
    monkeypatch.setattr(graphed_engine, "MOST_NUMBERS", 1024 * 32)
    folder = make_encoder(tmp_path, "roberta", **SHARP)
    plain, fast = start(folder, graphed=False), start(folder, graphed, compiled)
    # Shapes come back with fewer tokens, and one batch is too large for a graph.
    for seed, count in enumerate([10, 20, 4, 80, 17, 36, 1, 10]):
        examples = make_examples(count, seed)
        for found, expected in zip(step(fast, examples), step(plain, examples), strict=True):
            assert relative_error(found, expected) < 0.06
        # A replay must read the weights as they are now.
        for engine in plain, fast:
            torch.manual_seed(seed)
            for parameter in engine.encoder.parameters():
                parameter.detach().add_(torch.randn_like(parameter), alpha=0.02)
    assert not graphed or 1 < len(fast.recordings) < 7


@pytest.mark.parametrize("compiled", [False, True])
def test_a_graphs_dropout_follows_the_seed_of_its_step(encoder, compiled):
    engine, examples = start(encoder, True, compiled, dropout=0.3), make_examples(10)
    outcomes = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        outcomes.append(step(engine, examples))
    for recorded, other, replayed in zip(*outcomes, strict=True):
        assert relative_error(replayed, recorded) < 0.01
        assert relative_error(other, recorded) > 0.1
