"""What is chosen from the data when a config leaves it open."""

import pytest

from protositex import Document
from protositex.training import choices
from protositex.training.scarce_labels import HEAVIEST_LABEL
from protositex.training.settings import make_config, warn_of_idle_settings

SHORT, LONG = "Nice bed.", "Nice bed, cold soup. Kind staff, loud street."


def spec_of(text, multi_label, labels=("a", "b"), **settings):
    train = [Document(0, text)]
    return choices.choose_spec(make_config(settings), list(labels), multi_label, 512, train)


@pytest.mark.parametrize(
    ("text", "multi_label", "settings", "context"),
    [
        (LONG, True, {}, "clause"),
        (SHORT, True, {}, "document"),
        (LONG, False, {}, "document"),
        (LONG, True, {"recipe": "paper"}, "sentence"),
        (SHORT, True, {"context": "clause"}, "clause"),
    ],
)
def test_the_context_suits_the_task_and_the_texts(text, multi_label, settings, context):
    assert spec_of(text, multi_label, **settings).segmenting.context == context


def test_rare_labels_weigh_more_up_to_a_limit():
    counts = {"common": 900, "rare": 99, "unique": 1}
    train = [Document(0, SHORT, (label,)) for label, count in counts.items() for _ in range(count)]

    def weights(multi_label, **settings):
        spec = spec_of(SHORT, multi_label, counts)
        return choices.choose_label_weights(make_config(settings), spec, train)

    assert weights(True, balance=1) == pytest.approx([1, 901 / 99, HEAVIEST_LABEL])
    assert weights(True, recipe="baseline") == [1, 1, 1]
    common, rare, unique = weights(False, balance=0.5)
    assert rare / common == pytest.approx((900 / 99) ** 0.5)
    assert 900 * common + 99 * rare + unique == pytest.approx(1000)


@pytest.mark.parametrize(
    ("multi_label", "labels", "width", "rate"),
    [(True, 4, 384, 2e-4), (False, 4, 384, 1e-4), (False, 10, 384, 2e-4), (False, 4, 1024, 2e-5)],
)
def test_the_rate_suits_the_encoder_and_the_task(multi_label, labels, width, rate):
    spec = spec_of(SHORT, multi_label, "abcdefghij"[:labels])
    assert choices.choose_learning_rate(make_config({}), spec, width) == rate


def test_the_papers_sampling_keeps_its_five_negatives():
    given = {}, {"sampling": "paper"}, {"sampling": "paper", "negatives": 3}
    assert [make_config({"recipe": "pair", **own}).negatives for own in given] == [2, 5, 3]


def test_a_setting_that_the_recipe_does_not_read_is_pointed_out(caplog):
    warn_of_idle_settings(make_config({"recipe": "pair", "shortlist": 3, "heads": 4}))
    assert not caplog.text
    warn_of_idle_settings(make_config({"recipe": "baseline", "prototypes": 3, "heads": 2}))
    assert "not read prototypes. Leave that out, or pass --recipe default or paper" in caplog.text
    assert "not read heads. Leave that out, or pass --recipe paper" in caplog.text
