import pytest

from benchmarks.sets import HOTELS, coarse, held_out, read_set, shuffled_subset
from protositex import Document, Span, UserError


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_tweeteval(tmp_path):
    folder = tmp_path / "tweeteval/datasets/emotion"
    files = {"mapping.txt": "0\tanger\n1\tjoy"}
    for stem in ("train", "val", "test"):
        files[f"{stem}_text.txt"] = f"{stem} one\u2028line \n{stem} two \n"
        files[f"{stem}_labels.txt"] = "1\n0\n"
    write(folder, files)
    assert read_set(tmp_path, "tweeteval-emotion").validation == [
        Document("validation-0", "val one\u2028line", ("joy",)),
        Document("validation-1", "val two", ("anger",)),
    ]
    write(folder, {"test_labels.txt": "1\n"})
    with pytest.raises(UserError, match=r"test_labels\.txt lacks"):
        read_set(tmp_path, "tweeteval-emotion")


def test_imdb_draws_validation_and_leaves_out_unlabelled_reviews(tmp_path):
    write(
        tmp_path / "aclImdb",
        {
            f"{split}/{kind}/{number}_1.txt": f"{split} {kind} {number}"
            for split in ("train", "test")
            for kind in ("neg", "pos", "unsup")
            for number in range(20)
        },
    )
    splits = read_set(tmp_path, "imdb")
    assert [len(split) for split in vars(splits).values()] == [34, 6, 40]
    assert len({one.text for one in splits.train + splits.validation}) == 40
    assert splits.test[22] == Document("test-22", "test pos 2", ("positive",))


def test_roast_places_phrases_by_their_targets(tmp_path):
    text = "great view , unclean hall but a clean room and great staff"
    quads = [
        ["staff", "service general", "positive", "great"],
        ["room", "rooms cleanliness", "positive", "clean"],
        ["hall", "hotel general", "negative", "NULL"],
        ["NULL", "location general", "neutral", "NULL"],
    ]
    usual = [["bed", "rooms comfort", "positive", "soft"]]
    lines = [f"soft bed {number}####{usual}" for number in range(20)]
    files = {"train": [f"{text}####{quads}", *lines], "dev": lines[:1], "test": lines[:5]}
    write(tmp_path / HOTELS, {f"{stem}.txt": "\n".join(own) + "\n" for stem, own in files.items()})
    topics = read_set(tmp_path, "roast-hotels")
    assert (len(topics.train), len(topics.validation)) == (20, 1)
    assert topics.train[0].labels == ("hotel", "location", "rooms", "service")
    assert topics.train[0].spans == (
        Span(21, 25, ("hotel",)),
        Span(32, 37, ("rooms",)),
        Span(47, 52, ("service",)),
    )
    [first, *_] = read_set(tmp_path, "roast-hotels-sentiment").train
    assert (first.labels, first.spans) == (("rooms:positive",), (Span(32, 37, first.labels),))
    write(tmp_path / HOTELS, {"dev.txt": "no quads"})
    with pytest.raises(UserError, match=r"dev\.txt, line 1"):
        read_set(tmp_path, "roast-hotels")


def test_a_missing_set_or_split_is_named(tmp_path):
    with pytest.raises(UserError, match="aclImdb"):
        read_set(tmp_path, "imdb")
    write(tmp_path, {"own/train.csv": "text,label\nsoup,a\nbed,b\n"})
    with pytest.raises(UserError, match="no test split"):
        held_out(read_set(tmp_path, "own"), "test", "own")


def test_a_subset_is_shuffled_and_always_the_same():
    grouped = [Document(number, "", (f"topic_{number // 50}",)) for number in range(100)]
    subset = shuffled_subset(grouped, 20)
    assert subset == shuffled_subset(grouped, 20)
    assert len(set(subset)) == 20 and len({one.labels for one in subset}) == 2
    assert {one.labels for one in coarse(subset)} == {("topic",)}
