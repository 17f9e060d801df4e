"""What becomes of a head's scores when its prototypes are replaced by means of exemplars."""

import pytest
import torch
from torch.nn import functional

from protositex.data.batches import within_budget
from protositex.data.tokenise import Example, Segmenting
from protositex.model.encoded import Encoded
from protositex.model.nearest_head import NearestHead, NearestOptions
from protositex.model.spec import ModelSpec
from protositex.training import reprojecting
from protositex.training.finishing import finish

LABELS = ["calm", "cross"]


def documents(count, text="word {}"):
    """The first dimension gives the label. The others are louder, and say nothing."""
    gold = torch.arange(count) % 2
    vectors = 3 * torch.randn(count, 8)
    vectors[:, 0] = 2 * gold - 1 + 0.1 * torch.randn(count)
    texts = [text.format(at) if own else f"word {at}" for at, own in enumerate(gold)]
    examples = [
        Example(str(at), one, [LABELS[own]], False, [0], [len(one)], [0], [[]])
        for at, (one, own) in enumerate(zip(texts, gold, strict=True))
    ]
    return Encoded(examples, vectors)


@pytest.fixture(params=[True, False], ids=["multi-label", "single-label"])
def trained(request):
    """A head that is always right, since its prototypes ignore the loud dimensions."""
    torch.manual_seed(0)
    options = NearestOptions(1, 8, 12.0)
    head = NearestHead(8, 2, request.param, 0.0, options)
    head.projection.load_state_dict({"weight": torch.eye(8), "bias": torch.zeros(8)})
    head.prototypes.data = torch.stack([-torch.eye(8)[:1], torch.eye(8)[:1]])
    head.offset.data += 12 * 0.4
    return head, ModelSpec(LABELS, request.param, Segmenting("en", "document", 64, 512), options)


def test_refitting_the_projection_wins_back_what_grounding_costs(trained, monkeypatch):
    sample, validation = documents(60), documents(400)

    def score():
        return finish(*trained, sample, validation, 1).validation["overall"]["macro_f1"]

    refitted = score()
    monkeypatch.setattr(reprojecting, "STEPS", 0)
    assert refitted > 0.98 > 0.9 > score()


def test_a_refitted_prototype_is_still_the_mean_of_its_exemplars(trained):
    sample = documents(60)
    finished = finish(*trained, sample, sample, 3)
    head = finished.head
    assert not torch.equal(head.projection.weight, trained[0].projection.weight)
    for one in finished.prototypes:
        units = head.unit_vectors(sample.vectors[[int(own.id) for own in one.exemplars]])
        mean = functional.normalize(units.mean(0), dim=0)
        torch.testing.assert_close(head.prototypes[one.row, 0], mean)
        torch.testing.assert_close(
            head.exemplar_vectors[head.exemplar_rows == one.row], units.half()
        )


@pytest.mark.parametrize("trained", [False], indirect=True)
def test_where_labels_compete_the_refit_favours_one_that_the_sample_has_few_of(trained):
    even = documents(400)
    even.vectors[:, 0] += torch.randn(400)
    kept = [at for at in range(400) if at % 2 == 0 or at < 40]
    sample = Encoded([even.examples[at] for at in kept], even.vectors[kept])

    def given_the_rare_label(balance):
        head = finish(*trained, sample, sample, 5, balance=balance).head
        return even.logits(head).argmax(1).sum()

    assert given_the_rare_label(1) > given_the_rare_label(0) + 20


def test_a_batch_that_is_scored_in_parts_gives_the_same_refit(trained, monkeypatch):
    sample = documents(60)
    monkeypatch.setattr(reprojecting, "STEPS", 5)
    whole = finish(*trained, sample, sample, 3).head
    monkeypatch.setattr(reprojecting, "within_budget", lambda sizes, _: within_budget(sizes, 25))
    in_parts = finish(*trained, sample, sample, 3).head
    torch.testing.assert_close(in_parts.prototypes, whole.prototypes, atol=1e-3, rtol=0)


def test_a_prototype_with_no_exemplar_stays_where_it_is(trained):
    sample = documents(60, "write to guest{}@example.org")
    finished = finish(*trained, sample, sample, 3)
    assert [len(one.exemplars) for one in finished.prototypes] == [3, 0]
    torch.testing.assert_close(finished.head.prototypes[1], trained[0].prototypes[1])
