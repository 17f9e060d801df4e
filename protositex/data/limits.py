"""The largest document and the most labels that are taken, in training and in prediction."""

from protositex.errors import UserError

MOST_CHARACTERS = 2_000_000
MOST_LABELS = 10_000


def check_length(text: str, name: str = "the text") -> None:
    if len(text) > MOST_CHARACTERS:
        raise UserError(
            f"{name} has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. "
            "Divide it into several documents."
        )


def check_label_count(count: int) -> None:
    if count > MOST_LABELS:
        raise UserError(
            f"the training rows have {count:,} different labels, and the limit is "
            f"{MOST_LABELS:,}. Check --label-column, or merge the rarest labels."
        )
