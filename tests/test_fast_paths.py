"""The fast paths that a CPU can check, each against the plain one. `gpu_tests/` has the rest."""

import copy
import random
from dataclasses import replace

import pytest
import torch
from support import make_encoder, make_rows, make_tokenizer, prepared
from torch import nn
from transformers import AutoModel

from protositex import read_documents
from protositex.data.batches import pack_tokens
from protositex.data.corpus import Corpus
from protositex.data.tokenise import Segmenting, Tokeniser
from protositex.model import products
from protositex.model.attention import attend, make_buckets, share_tiles
from protositex.model.dropout import dropout
from protositex.model.pretrained import load_encoder
from protositex.training.engine import CpuEngine, Engine
from protositex.training.graphed_engine import fill_up
from protositex.training.optimizers import adamw, clipped_step
from protositex.training.pace import FORWARD_COST, Pace


@pytest.mark.parametrize("family", ["roberta", "distilbert"])
def test_fused_layers_are_saved_and_loaded_by_their_usual_names(tmp_path, family):
    usual = AutoModel.from_pretrained(make_encoder(tmp_path / "usual", family)).state_dict()
    usual = {name: torch.randn_like(own) for name, own in usual.items() if "pooler" not in name}
    ours = load_encoder(tmp_path / "usual").transformer
    ours.load_state_dict(usual)
    ours.save_pretrained(tmp_path / "saved")
    saved = AutoModel.from_pretrained(tmp_path / "saved").state_dict()
    assert all(torch.equal(saved[name], own) for name, own in usual.items())
    assert len(list(ours.parameters())) < len(usual) / 3


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch lacks oneDNN")
@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("tokens", [0, 1, 70])
def test_products_without_a_gradient_equal_the_plain_ones(monkeypatch, onednn, tokens):
    monkeypatch.setattr(products, "PREFERS_ONEDNN", onednn)
    given = torch.randn(tokens, 24), torch.randn(40, 24), torch.randn(40)
    plain = nn.functional.linear(*given)
    with torch.no_grad():
        found = products.linear(*given), products.linear_and_gelu(*given)
    torch.testing.assert_close(found, (plain, nn.functional.gelu(plain)))


def test_weight_decay_reaches_the_usual_matrices_and_nothing_else(encoder):
    ours = load_encoder(encoder)
    for parameter in ours.parameters():
        parameter.grad = torch.zeros_like(nn.init.ones_(parameter))
    clipped_step(adamw(ours.parameters(), 0.5, 1e-8))
    for name, own in ours.state_dict().items():
        assert (own < 1).all() if own.ndim == 2 else (own == 1).all(), name


@pytest.mark.parametrize("size", [1e-3, 100.0])
def test_a_clipped_step_is_clipping_and_then_a_step(size):
    ours = nn.Linear(4, 3)
    plain = copy.deepcopy(ours)
    # With an epsilon this large, a step depends on the size of its gradient.
    optimizers = [adamw(layer.parameters(), 0.0, 1.0) for layer in (ours, plain)]
    for layer in ours, plain:
        (size * layer(torch.ones(4)).sum()).backward()
    clipped_step(optimizers[0])
    nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
    optimizers[1].step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-7, rtol=0)


@pytest.mark.parametrize("family", ["roberta", "mpnet"])
def test_kept_gradients_give_the_plain_engines_steps(tmp_path, family):
    folder, weights = make_encoder(tmp_path, family), []
    tokeniser = Tokeniser(make_tokenizer(), Segmenting("en", "sentence", 64, 64))
    for kind in CpuEngine, Engine:
        encoder = load_encoder(folder)
        engine = kind(encoder, adamw(encoder.parameters(), 0.01, 1e-4), "fp32")
        for part in range(6):
            examples = tokeniser(read_documents(make_rows(3, part)))
            vectors = engine.forward(pack_tokens(examples, encoder.device))
            engine.backward(vectors, vectors.detach().cos(), last=part % 2 == 1)
        weights.append(encoder.state_dict())
    torch.testing.assert_close(*weights, atol=1e-6, rtol=0)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    values = torch.ones(100_001, 4).T.requires_grad_()
    dropped = dropout(values, rate)
    assert (dropped == 0).float().mean(1).tolist() == pytest.approx([rate] * 4, abs=0.01)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    neighbours = (dropped[:, 1:] == 0) & (dropped[:, :-1] == 0)
    assert float(neighbours.float().mean()) == pytest.approx(rate**2, abs=0.01)
    assert torch.equal(torch.autograd.grad(dropped.sum(), values)[0], dropped)


def test_attention_with_dropout_is_the_fused_kernel_when_nothing_drops():
    lengths = [2, 3, 5, 20, 22]
    projected = 2 * torch.randn(sum(lengths), 3, 2, 8)
    buckets = make_buckets(lengths, projected.device)
    torch.testing.assert_close(attend(projected, buckets, 1e-9), attend(projected, buckets, 0.0))


def test_a_row_is_filled_to_one_of_few_shapes_with_every_token_in_a_context():
    generator, shapes = random.Random(0), set()
    for _ in range(200):
        lengths = sorted(generator.randint(3, generator.choice([40, 200])) for _ in range(60))
        shape, filled = fill_up(lengths)
        assert filled[:60] == lengths and sum(lengths) > 0.85 * shape.tokens
        assert (sum(filled), len(filled)) == shape[:2] and max(filled) <= shape.longest
        shapes.add(shape)
    assert len(shapes) < 20


def test_the_forecast_counts_the_reports_sample_and_passes_over_a_slow_step(
    tmp_path, encoder, data
):
    with prepared(data, tmp_path, encoder=encoder, steps=30) as job:
        corpus = Corpus(job.corpora.path / "train.arrow")
    large = replace(job, split_sizes={"train": 9000, "validation": 9000, "test": 0})
    left = []
    for writes_report in (True, False):
        pace = Pace(replace(large, writes_report=writes_report), corpus)
        for step, slowdown in enumerate([1, 50, 1]):
            documents = corpus.token_counts[job.plan.batch(step)].sum() / pace.mean_tokens
            pace.record(step, slowdown * documents)
        left.append(pace.seconds_left(3))
    assert left[0] - left[1] == pytest.approx(FORWARD_COST * 2 * 8 * 30)


def test_contexts_that_share_a_tile_do_not_see_each_other():
    lengths = [1] * 17 + [5, 20, 30, 60, 70, 200]
    projected = 4 * torch.randn(sum(lengths), 3, 2, 16)
    shared = share_tiles(lengths, projected.device)
    assert shared.starts.diff().tolist() == [16, 116, 70, 200] and shared.longest == 200
    tagged = torch.cat([projected, shared.tags.float().expand(-1, -1, 2, -1)], -1)
    found = [
        nn.functional.scaled_dot_product_attention(*tile.permute(1, 2, 0, 3), scale=16**-0.5)
        for tile in tagged.split(shared.starts.diff().tolist())
    ]
    expected = attend(projected, make_buckets(lengths, projected.device), 0.0)
    found = torch.cat(found, 1).transpose(0, 1)[..., :16]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
