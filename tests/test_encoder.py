import pytest
import torch
from support import make_encoder, make_rows, make_tokenizer
from transformers import AutoModel

from protositex import UserError, read_documents
from protositex.data.batches import deal, pack_tokens
from protositex.data.tokenise import Segmenting, Tokeniser
from protositex.model import encoder as encoder_module
from protositex.model.encoder import PACKABLE, encode
from protositex.model.layers import usual_parts
from protositex.model.pretrained import load_encoder, load_tokenizer

CPU = torch.device("cpu")
UNPACKABLE = {
    "mpnet": {},
    "deberta-v2": {"relative_attention": True},
    "modernbert": {"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2},
    "t5": {"d_ff": 64},
}


@pytest.fixture(scope="module")
def examples():
    tokeniser = Tokeniser(make_tokenizer(), Segmenting("en", "sentence", 64, 64))
    return tokeniser(read_documents(make_rows(12, 0)))


def padded_clause_vectors(transformer, examples):
    """The model's own forward pass on one padded batch, pooled a clause at a time."""
    rows, owners = [], []
    for number, example in enumerate(examples):
        start = 0
        for length in example.context_lengths:
            rows.append(torch.tensor(example.token_ids[start : start + length]))
            owners.append([(number, own) for own in example.token_clauses[start : start + length]])
            start += length
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1)
    states = transformer(input_ids=ids, attention_mask=(ids != 1).long()).last_hidden_state
    by_clause = {}
    for row, own in zip(states, owners, strict=True):
        for state, (number, clause) in zip(row, own, strict=False):
            if clause >= 0:
                by_clause.setdefault((number, clause), []).append(state)
    return torch.stack([torch.stack(by_clause[key]).mean(0) for key in sorted(by_clause)])


@pytest.mark.parametrize("family", [*sorted(PACKABLE), *UNPACKABLE])
def test_outputs_and_gradients_match_the_models_own_padded_pass(tmp_path, examples, family):
    # Large weights make attention sharp, so that a leak between contexts would show.
    folder = make_encoder(tmp_path, family, initializer_range=0.3, **UNPACKABLE.get(family, {}))
    ours = load_encoder(folder).eval()
    theirs = AutoModel.from_pretrained(folder, attn_implementation="eager").eval()
    assert ours.packed == (family not in UNPACKABLE)

    found = ours(pack_tokens(examples, CPU))
    expected = padded_clause_vectors(theirs.encoder if family == "t5" else theirs, examples)
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)
    torch.testing.assert_close(encode(ours, examples, "fp32"), expected, atol=2e-5, rtol=1e-4)

    direction = torch.randn(found.shape) / len(found)
    found.backward(direction)
    expected.backward(direction)
    for own, parameter in ours.transformer.named_parameters():
        for name, gradient in usual_parts(ours.transformer, own, parameter.grad).items():
            torch.testing.assert_close(
                gradient, theirs.get_parameter(name).grad, atol=5e-5, rtol=1e-3
            )


def test_a_packed_batch_has_no_padding(encoder, examples):
    ours, shapes = load_encoder(encoder), []
    layer = ours.transformer.encoder.layer[0]
    layer.register_forward_hook(lambda _, inputs, __: shapes.append(len(inputs[0])))
    ours(pack_tokens(examples, CPU))
    assert shapes == [sum(len(example.token_ids) for example in examples)]


def test_reading_in_small_parts_changes_no_vector(encoder, examples, monkeypatch):
    ours = load_encoder(encoder)
    whole = encode(ours, examples, "fp32")
    monkeypatch.setattr(encoder_module, "inference_tokens", lambda device: 20)
    torch.testing.assert_close(encode(ours, examples, "fp32"), whole)


def test_documents_are_dealt_once_each_and_by_tokens():
    sizes = [100, 10, 10, 40, 40, 5, 5]
    hands = deal(sizes, 2)
    assert sorted(hands[0] + hands[1]) == list(range(7))
    assert [sum(sizes[at] for at in hand) for hand in hands] == [105, 105]


def test_a_missing_encoder_or_tokenizer_is_a_clear_error(tmp_path):
    with pytest.raises(UserError, match="cannot load the encoder"):
        load_encoder(tmp_path)
    make_encoder(tmp_path, "bert")
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UserError, match="tokenizer"):
        load_tokenizer(tmp_path)
