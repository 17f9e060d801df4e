"""Keeps contact details out of the training text that is stored, logged or shown."""

import regex

from protositex.data.seen import text_keys

# Seven or more digits with at most a few separators between them: phones, cards, accounts.
LONG_NUMBER = r"\d(?:[\s.()/\p{Pd}]{0,3}\d){6}"
EMAIL = r"[\w.+-][@＠][\w-]+\.\w|\w [@＠] [\w-]+ ?\. ?(?:com|org|net|edu|gov|\w\w)\b"
PRIVATE = regex.compile(f"{LONG_NUMBER}|{EMAIL}")

# A match this far outside a clause can still reach into it, when a cut fell inside the match.
MARGIN = 80


def shareable_id(document_id: str, text: str) -> str:
    """A long number is an ordinary id, but an e-mail address is a person's, and is replaced."""
    if not regex.search(EMAIL, document_id):
        return document_id
    return f"hidden-{text_keys([text]).tobytes().hex()[:10]}"


def is_shareable(text: str, start: int = 0, end: int | None = None) -> bool:
    """Whether `text[start:end]` holds no part of an e-mail address or a long number."""
    end = len(text) if end is None else end
    nearby = PRIVATE.finditer(text, max(start - MARGIN, 0), end + MARGIN, overlapped=True)
    return not any(match.start() < end and start < match.end() for match in nearby)
