"""Which training clauses become a prototype's exemplars."""

import pytest
import torch

from protositex.data.tokenise import Example, Segmenting
from protositex.editing.record import Removed
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NearestHead, NearestOptions
from protositex.model.spec import ModelSpec
from protositex.training.grounding import ground_prototypes, record_exemplars


def example(text, first_has_span=False):
    """Two clauses of four letters each."""
    located = [["food"] * first_has_span, []]
    return Example(text, text, ["food"], first_has_span, [0, 5], [4, 9], [0, 0], located)


@pytest.mark.parametrize(
    ("context", "has_span", "exemplar"),
    [("clause", False, "stew"), ("clause", True, "soup"), ("document", False, "soup")],
)
def test_a_clause_that_alone_explains_its_label_is_preferred(context, has_span, exemplar):
    options = NearestOptions(1, 2, 12.0)
    head = NearestHead(2, 1, True, 0.0, options).eval()
    head.projection = torch.nn.Identity()
    head.replace_group(0, torch.tensor([[1.0, 0.0]]))
    # The soup is the closest, but the rice could have earned that document's label too.
    examples = [example("soup rice", has_span), example("stew beds")]
    sample = Encoded(examples, torch.tensor([[1.0, 0.0], [1.0, 0.4], [1.0, 0.2], [0.0, 1.0]]))
    spec = ModelSpec(["food"], True, Segmenting("en", context, 64, 512), options, None, None)
    members = ground_prototypes(head, spec, sample, 1, Removed())
    (prototype,) = record_exemplars(head, spec.labels, sample, members, 1)
    assert [one.text for one in prototype.exemplars] == [exemplar]
