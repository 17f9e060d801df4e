"""Reads TweetEval, IMDb and ROAST in the forms in which their authors publish them."""

import ast
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from protositex.data.documents import Document, Span
from protositex.data.splits import VALIDATION_SHARE, Splits
from protositex.errors import UserError

ABSENT = "NULL"
# The reviews that a topic and polarity need in these splits, to be a label.
FEWEST_IN_TRAINING, FEWEST_IN_TEST = 15, 5


def _lines(path: Path) -> list[str]:
    # Not `splitlines`, which would also cut a text at a form feed or a Unicode line separator.
    return path.read_bytes().decode().removesuffix("\n").split("\n")


def read_tweeteval(folder: Path) -> Splits:
    """From a task's folder, such as `datasets/emotion`."""
    names = dict(line.strip().split("\t") for line in _lines(folder / "mapping.txt"))

    def read(split: str, stem: str) -> list[Document]:
        texts, labels = (_lines(folder / f"{stem}_{part}.txt") for part in ("text", "labels"))
        if len(texts) != len(labels) or not {label.strip() for label in labels} <= set(names):
            raise UserError(
                f"{folder / stem}_labels.txt lacks a known label for some line of "
                f"{stem}_text.txt. Download the set again."
            )
        return [
            Document(f"{split}-{number}", text.strip(), (names[label.strip()],))
            for number, (text, label) in enumerate(zip(texts, labels, strict=True))
        ]

    return Splits(read("train", "train"), read("validation", "val"), read("test", "test"))


def read_imdb(folder: Path) -> Splits:
    """From `aclImdb`. It has no validation split, so a fixed share of train is drawn."""

    def read(split: str) -> list[Document]:
        files = [
            (file, label)
            for label in ("negative", "positive")
            # A file is named NUMBER_STARS.txt.
            for file in sorted(
                (folder / split / label[:3]).glob("[0-9]*_*.txt"),
                key=lambda file: int(file.name.partition("_")[0]),
            )
        ]
        if len({label for _, label in files}) < 2:
            raise UserError(f"{folder / split} needs reviews in neg and pos. Unpack the set again.")
        return [
            Document(f"{split}-{number}", file.read_bytes().decode(), (label,))
            for number, (file, label) in enumerate(files)
        ]

    train = read("train")
    drawn = set(random.Random(0).sample(range(len(train)), round(VALIDATION_SHARE * len(train))))
    return Splits(
        [one for number, one in enumerate(train) if number not in drawn],
        [train[number] for number in sorted(drawn)],
        read("test"),
    )


@dataclass(frozen=True)
class _Review:
    id: str
    text: str
    opinions: list[tuple[str, tuple[int, int] | None]]
    """Each label, with the offsets of its phrase."""

    def labels(self) -> set[str]:
        return {label for label, _ in self.opinions}

    def document(self, kept: set[str]) -> Document:
        marked = defaultdict(set)
        for label, place in self.opinions:
            if place and label in kept:
                marked[place].add(label)
        spans = tuple(Span(*place, tuple(sorted(marked[place]))) for place in sorted(marked))
        return Document(self.id, self.text, tuple(sorted(self.labels() & kept)), spans)


def read_roast(folder: Path, polarity: bool) -> Splits:
    """From a domain's `quads`. A label is a topic, or with `polarity` one like `rooms:negative`."""
    train, validation, test = (
        _read_reviews(folder / f"{stem}.txt", split, polarity)
        for split, stem in (("train", "train"), ("validation", "dev"), ("test", "test"))
    )
    held_out = {review.text for review in validation}
    train = [review for review in train if review.text not in held_out]
    trained, tested = (
        Counter(label for review in split for label in review.labels()) for split in (train, test)
    )
    kept = {
        label
        for label, count in trained.items()
        if not polarity or (count >= FEWEST_IN_TRAINING and tested[label] >= FEWEST_IN_TEST)
    }
    return Splits(*([one.document(kept) for one in split] for split in (train, validation, test)))


def _read_reviews(path: Path, split: str, polarity: bool) -> list[_Review]:
    reviews = []
    for number, line in enumerate(_lines(path)):
        text, _, written = line.rpartition("####")
        review = _Review(f"{split}-{number}", text, [])
        try:
            for target, category, sentiment, opinion in ast.literal_eval(written):
                topic = category.split()[0]
                taken = {place for _, place in review.opinions}
                place = _locate(text, opinion, target, taken)
                review.opinions.append((f"{topic}:{sentiment}" if polarity else topic, place))
        except ValueError, SyntaxError, TypeError:
            raise UserError(
                f"{path}, line {number + 1}: expected a review, ####, and a list of [target, "
                "category, polarity, opinion]. Download the set again."
            ) from None
        reviews.append(review)
    return reviews


def _locate(
    text: str, opinion: str, target: str, taken: set[tuple[int, int] | None]
) -> tuple[int, int] | None:
    """ROAST gives phrases and no offsets, so one that occurs twice is placed by its target."""
    targets = _occurrences(text, target)
    places = _occurrences(text, opinion) or targets

    def distance(place: tuple[int, int]) -> int:
        return min((max(start - place[1], place[0] - end) for start, end in targets), default=0)

    return min(places, key=lambda place: (place in taken, distance(place)), default=None)


def _occurrences(text: str, phrase: str) -> list[tuple[int, int]]:
    """As whole words, if there are any such."""
    if phrase == ABSENT or not phrase.strip():
        return []
    pattern = re.escape(phrase.strip())
    whole = [match.span() for match in re.finditer(rf"(?<!\w){pattern}(?!\w)", text)]
    return whole or [match.span() for match in re.finditer(pattern, text)]
